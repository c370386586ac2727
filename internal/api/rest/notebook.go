package rest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"regexp"
	"strings"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	notebookType    = "application/x-ipynb+json"
	notebookOpening = `{"nbformat":4,"nbformat_minor":5,"metadata":{` +
		`"kernelspec":{"name":"python3","display_name":"Python 3","language":"python"},` +
		`"language_info":{"name":"python"}},"cells":[`
)

var (
	// jsonForm matches the types whose values nbformat lets be other than text.
	jsonForm       = regexp.MustCompile(`^application/(.*\+)?json$`)
	unsafeFileName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
)

// object is a part of a notebook, whose fields depend on its kind.
type object = map[string]any

func (h handlers) notebookRoutes() []route {
	return []route{{
		id: "exportNotebook", method: http.MethodGet, path: "/v1/sessions/{id}/notebook", handler: h.inSession(h.exportNotebook),
		summary: "Get the session's history as a Jupyter notebook",
		reply:   media(notebookType),
	}}
}

// exportNotebook holds one page of the history at a time, and ends at the cell that was the latest when it began.
func (h handlers) exportNotebook(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	info, err := handle.Info()
	if err != nil {
		return err
	}
	page, more, err := handle.Executions(r.Context(), 0, defaultPageSize)
	if err != nil {
		return err
	}
	name := unsafeFileName.ReplaceAllString(fmt.Sprintf("%.100s", info.ID), "_") + ".ipynb"
	w.Header().Set("Content-Type", notebookType)
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	notebook := notebookWriter{out: bufio.NewWriter(api.Unstalled(w)), undone: handle.Undone}
	for err = notebook.begin(page); err == nil && more && notebook.latest < info.Executions; {
		if page, more, err = handle.Executions(r.Context(), notebook.latest, defaultPageSize); err == nil {
			err = notebook.add(page)
		}
	}
	if err == nil {
		err = notebook.end()
	}
	if err != nil {
		h.Log.Debug("a notebook's export was cut short", "err", err)
		panic(http.ErrAbortHandler) // the only way left to say that this is not the whole of it
	}
	return nil
}

type notebookWriter struct {
	out    *bufio.Writer // keeps its first error, and returns it from each later write
	undone func(number int64) bool
	latest int64
	cells  int
}

func (n *notebookWriter) begin(page []session.Execution) error {
	_, _ = n.out.WriteString(notebookOpening)
	return n.add(page)
}

func (n *notebookWriter) add(page []session.Execution) error {
	for i := range page {
		execution := &page[i]
		if execution.Number > n.latest+1 {
			if err := n.write(gapCell(n.latest+1, execution.Number-1)); err != nil {
				return err
			}
		}
		n.latest = execution.Number
		if err := n.write(codeCell(execution, n.undone(execution.Number))); err != nil {
			return err
		}
	}
	return nil
}

func (n *notebookWriter) write(cell object) error {
	if n.cells++; n.cells > 1 {
		_ = n.out.WriteByte(',')
	}
	encoder := json.NewEncoder(n.out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(cell)
}

func (n *notebookWriter) end() error {
	_, _ = n.out.WriteString("]}\n")
	return n.out.Flush()
}

func gapCell(from, to int64) object {
	return object{
		"cell_type": "markdown", "id": fmt.Sprintf("gap-%d", from), "metadata": object{},
		"source": fmt.Sprintf("Cells %d to %d are not in this session's history, which starts at a fork and keeps the newest %d cells or %d MiB.",
			from, to, store.MaxHistoryEntries, store.MaxHistoryBytes>>20),
	}
}

func codeCell(execution *session.Execution, undone bool) object {
	source := execution.Code
	if execution.Language == session.Bash && strings.TrimSpace(source) != "" {
		source = "%%bash\n" + source
	}
	status, tags := execution.Reply.Status, []string{}
	if status != session.StatusOK {
		tags = append(tags, "raises-exception")
	}
	// A cell that did not end by itself might never end, or take the kernel with it.
	if undone || status != session.StatusOK && status != session.StatusError {
		tags = append(tags, "skip-execution")
	}
	metadata := object{"tags": tags, "kernelboxd": object{"source": execution.Source, "status": status}}
	return object{
		"cell_type": "code", "id": fmt.Sprintf("cell-%d", execution.Number), "metadata": metadata,
		"source": source, "execution_count": execution.Number, "outputs": cellOutputs(execution),
	}
}

func cellOutputs(execution *session.Execution) []object {
	reply, outputs := &execution.Reply, []object{}
	for _, stream := range [][2]string{{"stdout", reply.Stdout}, {"stderr", reply.Stderr}} {
		if stream[1] != "" {
			outputs = append(outputs, object{"output_type": "stream", "name": stream[0], "text": stream[1]})
		}
	}
	displays, result := splitResult(reply)
	for _, display := range displays {
		outputs = append(outputs, object{"output_type": "display_data", "data": validForms(display.Data), "metadata": object{}})
	}
	if result != nil {
		outputs = append(outputs, object{"output_type": "execute_result", "data": result, "metadata": object{}, "execution_count": execution.Number})
	}
	if failure := reply.Error; failure != nil {
		// Front ends show the traceback alone.
		lines := strings.Split(strings.TrimPrefix(failure.Traceback+"\n"+failure.Name+": "+failure.Value, "\n"), "\n")
		outputs = append(outputs, object{"output_type": "error", "ename": failure.Name, "evalue": failure.Value, "traceback": lines})
	}
	return outputs
}

// splitResult makes one output again of a rich value, which a reply has as a result and as its last display.
func splitResult(reply *session.Reply) (displays []session.Display, result object) {
	if reply.Result == nil {
		return reply.Displays, nil
	}
	if last := len(reply.Displays) - 1; last >= 0 && len(reply.Displays[last].Data) > 1 {
		var text string
		if json.Unmarshal(reply.Displays[last].Data["text/plain"], &text) == nil && text == *reply.Result {
			return reply.Displays[:last], validForms(reply.Displays[last].Data)
		}
	}
	return reply.Displays, object{"text/plain": *reply.Result}
}

// validForms turns into text what nbformat allows only as text. A cell can display any JSON under any type.
func validForms(bundle format.Bundle) object {
	forms := object{}
	for mimeType, value := range bundle {
		if jsonForm.MatchString(mimeType) || strings.HasPrefix(string(value), `"`) {
			forms[mimeType] = value
		} else {
			forms[mimeType] = string(value)
		}
	}
	return forms
}
