package session

import (
	"context"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

// Send passes on a message that is not a cell. It wakes the session, which is
// in use until the kernel has dealt with it: a widget's callback can take as long
// as a cell. It does not wait in the queue, unless there is no kernel yet.
func (n *Notebook) Send(ctx context.Context, channel jupyterproto.Channel, msg *jupyterproto.Message) error {
	s := n.handle.session
	defer s.use()()
	if msg.Type == "comm_msg" {
		defer s.edited()
	}
	k, err := n.kernel(ctx, func(ctx context.Context) (*kernel.Kernel, error) {
		_, k, err := n.handle.kernel(ctx, Options{})
		return k, err
	})
	if err != nil {
		return err
	}
	if channel == jupyterproto.Shell {
		endUse := s.use()
		s.mu.Lock()
		n.finishLocked()
		n.unfinished, n.endUse = msg.ID, endUse
		s.mu.Unlock()
	}
	return n.send(k, channel, msg)
}

func (n *Notebook) finishLocked() {
	if n.endUse != nil {
		n.handle.session.spawn(n.endUse)
		n.unfinished, n.endUse = "", nil
	}
}

// SendIfAwake is for what clients send with no person asking. It neither renews
// the session nor wakes it, and may return [ErrExpired] or [ErrHibernated].
func (n *Notebook) SendIfAwake(ctx context.Context, channel jupyterproto.Channel, msg *jupyterproto.Message) error {
	s := n.handle.session
	k, err := n.kernel(ctx, func(ctx context.Context) (*kernel.Kernel, error) {
		box, err := s.existing(ctx)
		if err != nil {
			return nil, err
		}
		return s.kernelOf(ctx, box)
	})
	if err != nil {
		return err
	}
	return n.send(k, channel, msg)
}

func (n *Notebook) send(k *kernel.Kernel, channel jupyterproto.Channel, msg *jupyterproto.Message) error {
	s := n.handle.session
	// Not the caller's context: half a message would cost everyone the connection.
	ctx, cancel := context.WithTimeout(s.ctx, answerTimeout)
	defer cancel()
	err := k.Open(ctx, channel)
	if err == nil {
		err = k.Send(ctx, channel, msg)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		n.finishLocked()
		return sandboxError("reach its kernel", err)
	}
	if n.via != k {
		n.via = k
		s.spawn(func() { n.awaitDisconnection(k) })
	}
	return nil
}

func (n *Notebook) awaitDisconnection(k *kernel.Kernel) {
	select {
	case <-k.Done():
	case <-n.closed:
		return
	}
	s := n.handle.session
	s.mu.Lock()
	defer s.mu.Unlock()
	n.via = nil
	n.finishLocked()
	if n.viewer.OnDisconnected != nil && n.watchingLocked() == nil {
		n.viewer.OnDisconnected()
	}
}

// currentKernel returns nil if there is no connection, or its kernel has been given up.
func (n *Notebook) currentKernel() (k *kernel.Kernel, err error) {
	s := n.handle.session
	s.mu.Lock()
	box, sandbox, err := s.box, s.record.Sandbox, n.watchingLocked()
	s.mu.Unlock()
	if err == nil && box != nil && sandbox != nil && sandbox.KernelRun != "" {
		k = box.liveKernel()
	}
	return k, err
}

// kernel returns the current kernel, or else has reach get one in its turn.
func (n *Notebook) kernel(ctx context.Context, reach func(context.Context) (*kernel.Kernel, error)) (*kernel.Kernel, error) {
	if k, err := n.currentKernel(); k != nil || err != nil {
		return k, err
	}
	found := make(chan *kernel.Kernel, 1)
	err := n.handle.session.inTurn(ctx, func(ctx context.Context) error {
		k, err := n.currentKernel()
		if k == nil && err == nil {
			k, err = reach(ctx)
		}
		found <- k
		return err
	})
	if err != nil {
		return nil, err
	}
	return <-found, nil
}
