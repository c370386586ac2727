// Package jupyterproto speaks the Jupyter messaging protocol to a kernel that
// is not trusted: message types, HMAC-SHA256 signing, and ZeroMQ framing over
// any [net.Conn].
//
// A [Conn] is one of the kernel's channels. It starts no goroutine, never
// reconnects, and checks the size of every frame before memory is set aside
// for it.
package jupyterproto
