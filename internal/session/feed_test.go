package session

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

type transcript []string

func (*transcript) Began(int)                 {}
func (t *transcript) Text(_ bool, s string)   { *t = append(*t, s) }
func (t *transcript) Notice(sentences string) { *t = append(*t, sentences) }
func (t *transcript) Display(forms format.Bundle, _ bool) {
	*t = append(*t, string(forms["text/plain"]))
}

func feedOf(limits format.Limits) (*feed, *transcript) {
	heard, s := new(transcript), &session{manager: &Manager{config: Config{OutputLimits: limits}}}
	return s.newFeed(heard), heard
}

func printed(text string) *jupyterproto.Message {
	return &jupyterproto.Message{Type: "stream", Content: mustMarshal(jupyterproto.Stream{Name: "stdout", Text: text})}
}

func shown(n int) *jupyterproto.Message {
	return &jupyterproto.Message{Type: "display_data", Content: fmt.Appendf(nil, `{"data": {"text/plain": "%d"}}`, n)}
}

func TestFeedRepeatsNothingFromTheGuestsRecord(t *testing.T) {
	f, heard := feedOf(format.Limits{Stream: 100, Displays: 1000})
	f.add(printed("aé"))
	f.add(shown(1))
	f.rewind()
	for _, msg := range []*jupyterproto.Message{printed("a"), printed("éb"), shown(1), shown(2)} {
		f.add(msg)
	}
	f.conclude("", format.Limits{})
	assert.Equal(t, transcript{"aé", `"1"`, "b", `"2"`}, *heard)
}

func TestFeedCutsBetweenCharactersAndSaysSo(t *testing.T) {
	limits := format.Limits{Stream: 4, Displays: 2*minDisplayBytes - 1}
	f, heard := feedOf(limits)
	for _, msg := range []*jupyterproto.Message{printed("aééé"), printed("b"), shown(1), shown(2)} {
		f.add(msg)
	}
	f.conclude("Hello.", limits)
	assert.Equal(t, transcript{"aé", `"1"`}, (*heard)[:2])
	assert.Regexp(t, `^Hello\. .* 3 characters of stdout .* 1 of the results`, (*heard)[2])
}
