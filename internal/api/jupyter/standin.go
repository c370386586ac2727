package jupyter

import (
	"crypto/rand"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

// This file has the messages that the daemon sends in a kernel's place.

const (
	stateStarting   = "starting"
	stateIdle       = "idle"
	stateBusy       = "busy"
	stateRestarting = "restarting"
	stateDead       = "dead"

	errorAborted = "Aborted"
	errorDisk    = "DiskLimitError"

	causeLost = "The kernel was lost before it could answer."
)

type content = map[string]any

// restingReplies answer what clients ask as they connect, when there is no kernel to do it.
var restingReplies = map[string]content{
	"comm_info_request": {"status": "ok", "comms": content{}},
	"history_request":   {"status": "ok", "history": []content{}},
	"kernel_info_request": {
		"status": "ok", "protocol_version": "5.3", "implementation": "kernelboxd", "implementation_version": "",
		"banner": "The session's kernel starts with its next cell.", "help_links": []content{},
		"language_info": content{
			"name": "python", "version": "3", "mimetype": "text/x-python", "file_extension": ".py",
			"codemirror_mode": content{"name": "ipython", "version": 3}, "pygments_lexer": "ipython3", "nbconvert_exporter": "python",
		},
	},
}

// makeUp returns a message in the same Jupyter session as like. JupyterLab takes
// a change of session for a new kernel, and discards what it has yet to show.
func makeUp(like, parent *jupyterproto.Message, msgType string, body content) *jupyterproto.Message {
	sender := "kernelboxd"
	if like != nil {
		sender = sessionIn(like.Header)
	}
	msg, err := jupyterproto.NewMessage(sender, msgType, rand.Text(), nil, body)
	if err != nil {
		panic(err) // a reply's type is shorter than its request's, which was checked
	}
	if parent != nil {
		msg.ParentID, msg.Parent = parent.ID, parent.Header
	}
	return msg
}

func warning(like, parent *jupyterproto.Message, text string) *jupyterproto.Message {
	return makeUp(like, parent, "stream", content{"name": "stderr", "text": "\nkernelboxd: " + text + "\n"})
}

// stateIn is empty unless the message is a status.
func stateIn(msg *jupyterproto.Message) string {
	var status jupyterproto.Status
	if msg.Type == "status" {
		_ = msg.Decode(&status) // a cell can forge any content
	}
	return status.ExecutionState
}

func (c *client) statusLocked(parent *jupyterproto.Message, state string) *jupyterproto.Message {
	return makeUp(c.lastHeard, parent, "status", content{"execution_state": state})
}

func (c *client) warnLocked(r *request, text string) {
	c.outbox.add(jupyterproto.IOPub, warning(c.lastHeard, r.Message, text))
}

// answerLocked sends all that a kernel would for a request.
func (c *client) answerLocked(r *request, reply content) {
	c.outbox.add(jupyterproto.IOPub, c.statusLocked(r.Message, stateBusy))
	c.finishLocked(r, reply)
}

// finishLocked sends the two messages that a client waits for.
func (c *client) finishLocked(r *request, reply content) {
	c.outbox.add(r.channel, makeUp(c.lastHeard, r.Message, r.replyType(), reply))
	c.outbox.add(jupyterproto.IOPub, c.statusLocked(r.Message, stateIdle))
}

func (c *client) abortLocked(r *request) {
	c.answerLocked(r, content{"status": "aborted"})
}

// failLocked ends a cell with an error that its notebook shows.
func (c *client) failLocked(r *request, name, value string, traceback ...string) {
	failure := content{"ename": name, "evalue": value, "traceback": append(traceback, name+": "+value)}
	c.outbox.add(jupyterproto.IOPub, makeUp(c.lastHeard, r.Message, "error", failure))
	failure["status"], failure["execution_count"] = "error", nil
	c.finishLocked(r, failure)
}

// refuseLocked answers a message that no kernel will get.
func (c *client) refuseLocked(r *request, why string) {
	switch reply, known := restingReplies[r.Type]; {
	case known:
		c.answerLocked(r, reply)
	case r.cell != nil:
		c.failLocked(r, errorAborted, why)
	case r.replyType() != "":
		c.answerLocked(r, content{"status": "error", "ename": errorAborted, "evalue": why, "traceback": []string{}})
	case r.Type == "comm_open" || r.Type == "comm_msg":
		var comm struct {
			ID string `json:"comm_id"`
		}
		if r.Decode(&comm) == nil {
			c.outbox.add(jupyterproto.IOPub, makeUp(c.lastHeard, r.Message, "comm_close", content{"comm_id": comm.ID, "data": content{}}))
		}
	}
}
