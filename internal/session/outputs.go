package session

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// The kinds of an [Output].
const (
	OutputStdout  = "stdout"
	OutputStderr  = "stderr"
	OutputDisplay = "display"
)

// Output is a piece of a running cell's output, as the kernel sent it.
type Output struct {
	Kind string
	Text string
	Data format.Bundle // of a display
}

// outputs turns iopub messages into a reply's parts.
type outputs struct {
	mu        sync.Mutex
	collector *format.Collector
	listener  func(Output)
	clearNext bool // clear_output asked to wait for the next display
}

// cuts is what the launcher left out of a value or a display.
type cuts struct {
	Omitted int            `json:"omitted"` // characters of text/plain
	At      int            `json:"at"`
	Dropped map[string]int `json:"dropped"` // bytes by MIME type
}

func (o *outputs) listen(listener func(Output)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.listener = listener
}

func (o *outputs) add(msg *jupyterproto.Message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch msg.Type {
	case "stream":
		decode(msg, o.addStream)
	case "execute_result":
		decode(msg, o.addResult)
	case "display_data":
		decode(msg, func(display jupyterproto.DisplayData) { o.addDisplay(display, o.collector.Display) })
	case "update_display_data":
		decode(msg, func(display jupyterproto.DisplayData) { o.addDisplay(display, o.collector.UpdateDisplay) })
	case "clear_output":
		decode(msg, o.clear)
	case "kernelbox_omitted":
		decode(msg, o.addGap)
	}
}

// decode skips content that breaks the protocol, which only a cell that forges messages can send.
func decode[T any](msg *jupyterproto.Message, use func(T)) {
	var value T
	if msg.Decode(&value) == nil {
		use(value)
	}
}

func (o *outputs) addStream(stream jupyterproto.Stream) {
	target, kind := format.Stdout, OutputStdout
	if stream.Name == "stderr" {
		target, kind = format.Stderr, OutputStderr
	}
	o.collector.Write(target, stream.Text)
	o.notify(Output{Kind: kind, Text: stream.Text})
}

// addResult takes the text of a cell's value as its result. A value that is a
// picture is a display as well, or the picture would be lost.
func (o *outputs) addResult(result jupyterproto.DisplayData) {
	var text string
	_ = json.Unmarshal(result.Data["text/plain"], &text) // a value need not have a text form
	cut := cutsOf(result)
	head, tail := splitAtRune(text, cut.At)
	o.collector.Write(format.Result, head)
	if cut.Omitted > 0 {
		o.collector.Skip(format.Result, cut.Omitted)
	}
	o.collector.Write(format.Result, tail)
	if isRich(result.Data, text) || len(cut.Dropped) > 0 {
		o.addDisplay(result, o.collector.Display)
	}
}

// isRich tells a figure or an HTML object from a value whose text says it all.
func isRich(forms format.Bundle, text string) bool {
	for mime := range forms {
		if strings.HasPrefix(mime, "image/") || mime != "text/plain" && (text == "" || strings.HasPrefix(text, "<")) {
			return true
		}
	}
	return false
}

func (o *outputs) addDisplay(display jupyterproto.DisplayData, show func(id string, bundle format.Bundle)) {
	if o.clearNext {
		o.clear(jupyterproto.ClearOutput{})
	}
	cut := cutsOf(display)
	for _, mime := range slices.Sorted(maps.Keys(cut.Dropped)) {
		o.collector.DropDisplay(mime, cut.Dropped[mime])
	}
	if cut.Omitted > 0 {
		o.collector.DropDisplay("text/plain", cut.Omitted)
	}
	if len(display.Data) > 0 {
		show(display.Transient.DisplayID, display.Data)
		o.notify(Output{Kind: OutputDisplay, Data: display.Data})
	}
}

// clear keeps printed text, which a model would otherwise never see.
func (o *outputs) clear(request jupyterproto.ClearOutput) {
	o.clearNext = request.Wait
	if !request.Wait {
		o.collector.ClearDisplays()
	}
}

type gap struct {
	Name  string `json:"name"`
	Chars int    `json:"chars"`
}

func (o *outputs) addGap(g gap) {
	switch g.Name {
	case "stdout":
		o.collector.Skip(format.Stdout, g.Chars)
	case "stderr":
		o.collector.Skip(format.Stderr, g.Chars)
	default:
		o.collector.DropDisplay("display", g.Chars)
	}
}

func (o *outputs) notify(output Output) {
	if o.listener != nil {
		o.listener(output)
	}
}

func (o *outputs) render(failure *format.Error, options format.Options) format.Output {
	o.mu.Lock()
	collector := o.collector
	o.collector, o.listener = format.NewCollector(format.Limits{}), nil // saving files takes time, and must not hold up a reader
	o.mu.Unlock()
	if failure != nil {
		collector.Fail(*failure)
	}
	return collector.Render(options)
}

func cutsOf(display jupyterproto.DisplayData) cuts {
	var metadata struct {
		Cuts cuts `json:"kernelbox"`
	}
	_ = json.Unmarshal(display.Metadata, &metadata) // other metadata is none of ours
	return metadata.Cuts
}

func splitAtRune(text string, index int) (head, tail string) {
	for offset := range text {
		if index <= 0 {
			return text[:offset], text[offset:]
		}
		index--
	}
	return text, ""
}
