package e2b

import (
	"net/http"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

// refuse names something that E2B offers and we do not. The status is never
// 404, which the SDKs turn into "false" or "not found" without the message.
func refuse(detail string, args ...any) *api.Problem {
	return api.NewProblem(http.StatusBadRequest, "unsupported", detail, args...)
}

const (
	noBuilds = `kernelboxd does not build, tag or describe templates. A template is the name of a profile: ` +
		`the operator adds one to the configuration, and "kernelboxd image build" makes its image.`
	noSnapshots = "kernelboxd keeps no snapshots apart from their sandbox. Use fork() or pause()."
	noVolumes   = "kernelboxd has no volumes. Use files.write, or fork() a sandbox that has the files."
	noSecrets   = "kernelboxd stores no secrets. Pass them in envs."
	noMetrics   = "kernelboxd keeps no history of a sandbox's use of CPU, memory and disk."
	noRetention = "kernelboxd keeps every paused sandbox for the same time, which the operator sets with --retention."
	noPorts     = "kernelboxd does not expose a sandbox's ports."
	noSuchCall  = "kernelboxd does not serve this call of the E2B API."
)

// A path that ends in a slash stands for all that is under it.
var refusedPaths = map[string]string{
	"/templates": noBuilds, "/templates/": noBuilds, "/v2/templates": noBuilds, "/v2/templates/": noBuilds,
	"/v3/templates": noBuilds, "/default-templates": noBuilds,
	"/snapshots": noSnapshots, "/sandboxes/{id}/snapshots": noSnapshots,
	"/volumes": noVolumes, "/volumes/": noVolumes,
	"/secrets": noSecrets, "/secrets/": noSecrets,
	"/sandboxes/{id}/metrics":          noMetrics,
	"/sandboxes/{id}/paused-retention": noRetention,
	"/sandboxes/{id}/{call}":           noSuchCall, "/v2/sandboxes/{id}/{call}": noSuchCall,
}

func (s service) refuseTheRest() {
	for path, reason := range refusedPaths {
		for method := range strings.FieldsSeq("GET POST PUT PATCH DELETE") {
			s.control(method+" "+path, func(http.ResponseWriter, *http.Request, api.Caller) error { return refuse("%s", reason) })
		}
	}
}
