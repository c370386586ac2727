package images

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
)

const guestName = "kernelbox-guest"

// FindGuest returns the path of the guest binary, which is installed beside the
// running executable.
func FindGuest() (string, error) {
	executable, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find %s: %w", guestName, err)
	}
	return guestBeside(executable)
}

func guestBeside(executable string) (string, error) {
	executable, err := filepath.EvalSymlinks(executable)
	if err != nil {
		return "", fmt.Errorf("find %s: %w", guestName, err)
	}
	guest := filepath.Join(filepath.Dir(executable), guestName)
	if _, err := os.Stat(guest); err != nil {
		return "", fmt.Errorf("%s must be beside %s; copy both from the release archive, or run `make build`: %w",
			guestName, filepath.Base(executable), err)
	}
	return guest, nil
}

// checkGuest refuses a guest that the engine could not run, which would
// otherwise show only as sandboxes that exit at once.
func checkGuest(path, engineArch string) error {
	binary, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is not a Linux program; `make build` makes one: %w", path, err)
	}
	defer binary.Close()
	want, known := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[engineArch]
	if known && binary.Machine != want {
		return fmt.Errorf("%s is not built for the engine, which is %[2]s; take it from the %[2]s release archive, or run `make build`",
			path, engineArch)
	}
	return nil
}
