package doctor

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/container/kubernetes"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

// The tests in e2e/cluster use a real cluster. These cover clusters unlike it.
func TestKubeletsPIDLimits(t *testing.T) {
	cfg := &config.Config{Profiles: map[string]config.Profile{"a": {Limits: container.Limits{PIDs: 64}}, "b": {Limits: container.Limits{PIDs: 256}}}}
	good, silent := kubernetes.NodeInfo{Name: "good", PIDs: 1024}, kubernetes.NodeInfo{Name: "silent", Err: errors.New("no answer")}
	open := kubernetes.NodeInfo{Name: "open", PIDs: -1}
	for _, c := range []struct {
		nodes   []kubernetes.NodeInfo
		verdict Verdict
		says    string
	}{
		{[]kubernetes.NodeInfo{good, {PIDs: 257}}, OK, "1024"},
		{[]kubernetes.NodeInfo{good, silent, open}, Fail, "can stop open"},
		{[]kubernetes.NodeInfo{open, open, open, open, open, open, open}, Fail, "open and 2 more"},
		{[]kubernetes.NodeInfo{good, {Name: "tight", PIDs: 256}}, Warn, "on tight"},
		{[]kubernetes.NodeInfo{silent, good}, Warn, "node silent: no answer"},
		{nil, Warn, "no node"},
	} {
		f := pidFinding(c.nodes, nil, cfg)
		assert.Equal(t, c.verdict, f.Verdict, f.Detail)
		assert.Contains(t, f.Detail, c.says)
		assert.Equal(t, c.verdict == OK, f.Remedy == "", f.Detail)
	}
}

func TestOnlyAPromptPolicyIsOK(t *testing.T) {
	const enforced, waived = config.NetworkPolicyEnforced, config.NetworkPolicyUnenforced
	assert.Equal(t, OK, policyFinding(0, nil, enforced).Verdict)
	assert.Equal(t, Warn, policyFinding(time.Second, nil, enforced).Verdict)
	for _, err := range []error{kubernetes.ErrPolicyUnenforced, kubernetes.ErrPolicyUnproven, errors.New("no room")} {
		assert.Equal(t, Fail, policyFinding(0, err, enforced).Verdict, err)
		assert.Equal(t, Warn, policyFinding(0, err, waived).Verdict, err)
	}
}
