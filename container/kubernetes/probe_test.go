package kubernetes

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

// tries acts out a pod's attempts: y gets through, n is blocked, and ! breaks. The pattern repeats.
func tries(pattern string) func() (bool, error) {
	i := -1
	return func() (bool, error) {
		if i = (i + 1) % len(pattern); pattern[i] == '!' {
			return false, errBroken
		}
		return pattern[i] == 'y', nil
	}
}

var errBroken = errors.New("the probe broke")

func TestPolicyIsJudged(t *testing.T) {
	for _, c := range []struct {
		name, sandbox, control string
		late                   bool
		err                    error
	}{
		{name: "Enforced", sandbox: "n", control: "y"},
		{name: "AppliedLate", sandbox: "yynnn", control: "y", late: true},
		{name: "ControlAdmittedLate", sandbox: "n", control: "nnyyy"},
		{name: "Ignored", sandbox: "y", control: "y", err: ErrPolicyUnenforced},
		{name: "IgnoredOnALossyNetwork", sandbox: "nny", control: "y", err: ErrPolicyUnenforced},
		{name: "NothingGetsThrough", sandbox: "n", control: "n", err: ErrPolicyUnproven},
		{name: "ControlIsUnsteady", sandbox: "n", control: "yyn", err: ErrPolicyUnproven},
		{name: "SandboxBreaks", sandbox: "nn!", control: "y", err: errBroken},
		{name: "ControlBreaks", sandbox: "n", control: "yy!", err: errBroken},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				late, err := judgePolicy(t.Context(), &net.TCPAddr{}, tries(c.sandbox), tries(c.control))
				assert.ErrorIs(t, err, c.err)
				assert.Equal(t, c.late, late > 0)
			})
		})
	}
}
