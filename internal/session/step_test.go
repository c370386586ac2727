package session

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// stepAfter makes a step with these parents. One that ends in "!" began a turn.
func stepAfter(id string, parents ...string) *Step {
	step := &Step{ID: id}
	for _, parent := range parents {
		id, input := strings.CutSuffix(parent, "!")
		step.Parents = append(step.Parents, StepParent{ID: id, Input: input})
	}
	return step
}

func travelThrough(steps ...*Step) store.Travel {
	travel := withRun(store.Travel{Open: true}, store.StepRun{Empty: true})
	for _, step := range steps {
		travel = withRun(travel, store.StepRun{Step: step.ID, Replay: step.Replay})
	}
	return travel
}

func TestRoutes(t *testing.T) {
	travel := travelThrough(stepAfter("c"), stepAfter("e"), stepAfter("g"), &Step{ID: "g", Replay: "one"})
	after := []StepParent{{ID: "c"}}
	for name, test := range map[string]struct {
		step *Step
		want route
	}{
		"the next step follows the last run of its parent": {stepAfter("h", "g", "e"), route{target: 4}},
		"a branch follows its nearest known ancestor":      {stepAfter("x", "d", "c"), route{target: 1, turn: "d"}},
		"a branch before every run follows the origin":     {stepAfter("x", "b", "a!"), route{turn: "a"}},
		"an upload goes to the earliest turn since":        {stepAfter("z", "y", "x!", "w", "v!", "u", "e", "a!"), route{target: 2, turn: "v"}},
		"a known step goes on":                             {stepAfter("e", "c"), route{target: 2, joins: true}},
		"so does a replay":                                 {&Step{ID: "g", Replay: "one"}, route{target: 4, joins: true}},
		"and its resumption":                               {&Step{ID: "g"}, route{target: 4, joins: true}},
		"another replay starts over":                       {&Step{ID: "g", Replay: "two", Parents: after}, route{target: 1}},
		"so does the first replay":                         {&Step{ID: "e", Replay: "two", Parents: after}, route{target: 1}},
		"a known parent needs no more":                     {&Step{ID: "x", More: true, Parents: after}, route{target: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := routeTo(&travel, test.step)
			require.NoError(t, err)
			assert.Equal(t, test.want, got)
			assert.Equal(t, got.joins && got.target == 4, inside(&travel, test.step))
		})
	}

	_, err := routeTo(&travel, &Step{ID: "x", More: true, Parents: []StepParent{{ID: "w"}}})
	require.ErrorIs(t, err, ErrMoreAncestors)
	assert.False(t, inside(&store.Travel{}, stepAfter("a")))
}

func TestAForgottenRunIsNeverTakenForTheOrigin(t *testing.T) {
	var steps []*Step
	for i := range maxRuns + 10 {
		steps = append(steps, stepAfter(fmt.Sprintf("%04d", i)))
	}
	travel := travelThrough(steps...)
	require.Len(t, travel.Runs, maxRuns)
	assert.True(t, travel.Runs[0].Empty)
	assert.True(t, inside(&travel, steps[len(steps)-1]))

	_, err := routeTo(&travel, stepAfter("x", "0010", "0009"))
	require.ErrorIs(t, err, ErrCollected)
	way, err := routeTo(&travel, stepAfter("x", "0011", "0010"))
	require.NoError(t, err)
	assert.Equal(t, "0011", travel.Runs[way.target].Step)
}

func TestStepSizes(t *testing.T) {
	long := strings.Repeat("x", maxStepIDBytes+1)
	require.NoError(t, (*Step)(nil).Validate())
	require.NoError(t, stepAfter(long[1:], "a").Validate())
	for _, step := range []*Step{
		{},
		{ID: long},
		{ID: "a", Replay: long},
		stepAfter("a", ""),
		stepAfter("a", long),
		stepAfter("a", strings.Split(strings.Repeat("p", maxParents+1), "")...),
	} {
		assert.Error(t, step.Validate())
	}
}
