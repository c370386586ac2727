// The shared daemon, and the servers that the tests put around it.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "kernelboxd";
import { holdPort } from "./daemon.js";

// Otherwise clients would call the default address, where someone's own daemon may be.
assert.ok(process.env.KERNELBOX_TEST_DATA_DIR, "Run the tests with `npm test`.");

export const client = new Client();

export async function waitUntil(condition) {
  const deadline = Date.now() + 180_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "the condition never held");
    await sleep(25);
  }
}

export async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export const text = (bytes) => new TextDecoder().decode(bytes);

/** The id of a session that does not exist yet, and is removed after the test. */
export function newSession(t, id = randomUUID()) {
  t.after(() => client.deleteSession(id));
  return id;
}

export function setEnv(t, values) {
  const before = process.env;
  process.env = { ...before, ...values };
  t.after(() => {
    process.env = before;
  });
}

/** Code that counts its starts, says so in one write, then waits to be released. */
export function heldCell(id, on = client) {
  const file = `/tmp/${randomUUID()}`;
  return {
    code: `import os, time; open('${file}', 'a').write('x'); print('waiting\\n', end='')
while not os.path.exists('${file}.go'): time.sleep(0.01)
print('released'); os.path.getsize('${file}')`,
    started: () => waitUntil(async () => (await on.runCommand(id, `test -s ${file}`)).exitCode === 0),
    release: () => on.upload(id, `${file}.go`, ""),
  };
}

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** Passes connections to the daemon until told to cut them. */
export async function forwarder(t) {
  const sockets = [];
  const server = createTcpServer((near) => {
    const far = connect(new URL(client.url).port, "127.0.0.1");
    sockets.push(near, far);
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  });
  const cut = () => {
    for (const socket of sockets.splice(0)) socket.destroy();
  };
  t.after(() => {
    server.close();
    cut();
  });
  return { client: new Client({ url: await listen(server) }), cut };
}

export const HANG_UP = (response) => response.destroy();

export function answer(body, status = 200, headers = {}) {
  return (response) =>
    response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
}

export const problem = (status, code, headers) =>
  answer({ status, code, detail: `about ${code}` }, status, headers);
export const RAN = answer({ status: "ok", text: "ran", displays: [] });

/** Gives answers that a healthy daemon will not: those of the script, the last one for ever. */
export async function stub(t, ...script) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    if (!body) return;
    const { url, headers } = request;
    const json = headers["content-type"] === "application/json" ? JSON.parse(body) : undefined;
    requests.push({ url, headers, body, json });
    (script.length > 1 ? script.shift() : script[0])(response);
  });
  t.after(() => server.close().closeAllConnections());
  const url = `${await listen(server)}/${randomUUID()}`; // clients remember each URL, and ports are reused
  return { url, client: new Client({ url }), requests };
}

/** An address that refuses connections. */
export async function deadUrl(t) {
  const { port, release } = await holdPort();
  t.after(release);
  return `http://127.0.0.1:${port}/${randomUUID()}`;
}
