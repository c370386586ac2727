package e2b

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/api"
)

// stockTemplates are what the SDKs ask for when the program names none.
var stockTemplates = []string{"base", "code-interpreter-v1"}

// profileOf gives a stock template the caller's default profile, unless one has its very name.
func profileOf(caller api.Caller, template string) (string, error) {
	switch {
	case slices.Contains(caller.Profiles, template):
		return template, nil
	case slices.Contains(stockTemplates, template):
		return caller.Profiles[0], nil
	}
	return "", api.NewProblem(http.StatusNotFound, "template_not_found",
		"The template %.64q was not found. A template is one of this key's profiles: %s.", template, strings.Join(caller.Profiles, ", "))
}

func templateExists(w http.ResponseWriter, r *http.Request, caller api.Caller) error {
	name := r.PathValue("name")
	if _, err := profileOf(caller, name); err != nil {
		return err
	}
	return api.WriteJSON(w, map[string]any{"templateID": name, "public": false})
}

// size is a sandbox's share of the machine, in the whole numbers that the SDKs take.
type size struct {
	CPUs      int64 `json:"cpuCount"`
	MemoryMiB int64 `json:"memoryMB"`
}

func sizeOf(limits container.Limits) size {
	return size{CPUs: int64(math.Ceil(limits.CPUs)), MemoryMiB: limits.Memory >> 20}
}

// check refuses any size but the profile's own. A zero asks for nothing.
func (s size) check(limits container.Limits) error {
	has := sizeOf(limits)
	if s.CPUs != 0 && float64(s.CPUs) != limits.CPUs || s.MemoryMiB != 0 && s.MemoryMiB != has.MemoryMiB {
		return refuse("A sandbox has the size of its template, which here is cpu_count=%g and memory_mb=%d. "+
			"The operator can add a profile of another size.", limits.CPUs, has.MemoryMiB)
	}
	return nil
}
