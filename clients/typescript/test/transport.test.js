// Answers that a healthy daemon does not give.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";
import { Client, OverloadedError } from "kernelboxd";
import { answer, collect, deadUrl, HANG_UP, problem, RAN, stub, text, waitUntil } from "./harness.js";

const event = (name, data) => `event: ${name}\ndata: ${JSON.stringify(data)}\n\n`;
const cutAfter = (body, headers) => (response) =>
  response.writeHead(200, headers).write(body, () => response.socket.end());

test("a daemon that is down fails the call at once, with how to start it", async (t) => {
  const client = new Client({ url: await deadUrl(t), retryFor: 1e6 });
  const down = { name: "UnreachableError", code: "unreachable", message: /ECONNREFUSED.*kernelboxd serve/ };
  await assert.rejects(client.execute("a", "1"), down);
  await assert.rejects(client.upload("a", "f", Readable.from(["a"])), down);
  await assert.rejects(client.events(), down);
});

test("a certificate that is not trusted fails the call at once, with how to trust it", async (t) => {
  const cause = Object.assign(new Error("self-signed certificate"), { code: "DEPTH_ZERO_SELF_SIGNED_CERT" });
  t.mock.method(globalThis, "fetch", () => Promise.reject(new TypeError("fetch failed", { cause })));
  const client = new Client({ url: await deadUrl(t), retryFor: 1e6 });
  await assert.rejects(client.execute("a", "1"), { code: "unreachable", message: /NODE_EXTRA_CA_CERTS/ });
});

test("a cell is sent again with the same key", async (t) => {
  const script = [
    problem(429, "queue_full"),
    problem(503, "owner_unavailable"),
    HANG_UP,
    answer("<html>", 502),
  ];
  const { client, requests } = await stub(t, ...script, cutAfter('{"status"'), RAN);
  assert.equal((await client.execute("a", "1")).text, "ran");
  await client.execute("a", "1");
  const keys = requests.map(({ json }) => json.idempotency_key);
  assert.deepEqual(
    keys.map((key) => key === keys[0]),
    [...Array(6).fill(true), false],
  );
});

test("a command is sent again only if it cannot have run", async (t) => {
  const { client, requests } = await stub(
    t,
    problem(429, "too_many_commands"),
    problem(503, "draining"),
    problem(503, "sandbox_unavailable"),
  );
  await assert.rejects(client.runCommand("a", "ls"), {
    name: "OverloadedError",
    code: "sandbox_unavailable",
  });
  assert.equal(requests.length, 3);
});

test("other calls that could do harm twice are sent once", async (t) => {
  const { client, requests } = await stub(t, HANG_UP);
  const calls = [["restart"], ["interrupt"], ["restore", "c"], ["fork", "b"], ["deleteFile", "f"]];
  for (const [method, ...args] of calls)
    await assert.rejects(client[method]("a", ...args), { code: "connection_lost" });
  assert.equal(requests.length, calls.length);
});

test("retries end with retryFor, or at once if Retry-After is past it", async (t) => {
  const busy = await stub(t, problem(503, "at_capacity"));
  await assert.rejects(new Client({ url: busy.url, retryFor: 0.2 }).execute("a", "1"), OverloadedError);
  assert.ok(busy.requests.length > 1);
  const closed = await stub(t, problem(429, "quota_exceeded", { "Retry-After": "3600" }));
  await assert.rejects(closed.client.execute("a", "1"), {
    code: "quota_exceeded",
    detail: "about quota_exceeded",
  });
  assert.equal(closed.requests.length, 1);
});

test("a signal ends a wait, and its cancellation is repeated until it finds the cell", async (t) => {
  const found = (interrupted) => answer({ interrupted });
  const script = [problem(429, "queue_full", { "Retry-After": "50" }), problem(404, "session_not_found")];
  const { client, requests } = await stub(t, ...script, found(false), found(true));
  await assert.rejects(client.execute("a", "1", { signal: AbortSignal.abort("early") }), /early/);
  assert.equal(requests.length, 0);

  const controller = new AbortController();
  const call = client.execute("a", "1", { signal: controller.signal, idempotencyKey: "k" });
  await waitUntil(() => requests.length);
  controller.abort(new Error("enough"));
  await assert.rejects(call, /enough/);
  const sent = requests.slice(1).map(({ url, json }) => `${url.split("/").at(-1)} ${json.idempotency_key}`);
  assert.deepEqual(sent, Array(3).fill("interrupt k"));
});

test("fetch's limits on silence do not apply", async (t) => {
  const held = [];
  const silent = (response) => held.push(response);
  const stalled = (response) => held.push(response.writeHead(200)) && response.write(" ");
  const { url, client, requests } = await stub(t, silent, stalled, silent, stalled);
  void Response; // installs the dispatchers
  const names = [1, 2].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
  const name = names.findLast((symbol) => globalThis[symbol]);
  const usual = globalThis[name];
  globalThis[name] = new usual.constructor({ headersTimeout: 50, bodyTimeout: 50 });
  t.after(() => {
    globalThis[name] = usual;
  });

  const commands = Promise.all([client.runCommand("a", "1"), client.runCommand("a", "2")]);
  await waitUntil(() => requests.length === 2);
  const timedOut = (error) => /^UND_ERR_(HEADERS|BODY)_TIMEOUT$/.test(error.cause.code);
  for (const _ of [silent, stalled])
    await assert.rejects(
      fetch(url).then((got) => got.text()),
      timedOut,
    );
  for (const response of held) response.end('{"exit_code": 7}');
  assert.deepEqual(await commands, [{ exitCode: 7 }, { exitCode: 7 }]);
});

test("an upload is sent again only if its source can be read again", async (t) => {
  for (const source of ["data", new Blob(["data"])]) {
    const { client, requests } = await stub(t, HANG_UP, answer({ path: "/f", size: 4 }));
    await client.upload("a", "f", source);
    assert.deepEqual(
      requests.map(({ body }) => text(body)),
      ["data", "data"],
    );
  }
  const { client, requests } = await stub(t, problem(503, "draining"));
  await assert.rejects(client.upload("a", "f", Readable.from(["da", "ta"])), { code: "draining" });
  assert.equal(requests.length, 1);
});

test("a download that is cut short is never passed off as whole", async (t) => {
  const short = cutAfter("ha", { "Content-Length": 4 });
  const { client } = await stub(t, short, answer("half"), short, answer("half"));
  assert.equal(text(await client.download("a", "f")), "half");
  await assert.rejects(collect(client.streamDownload("a", "f")), { code: "connection_lost" });
});

test("a stream is read however it is split, and new events and fields are tolerated", async (t) => {
  const body = [
    ":\n\n",
    event("stdout", { text: "é😀" }).replaceAll("\n", "\r\n"),
    event("constructor", {}),
    event("omitted", { bytes: 9 }),
    event("reply", { status: "paused", new_field: [1] }),
  ].join("");
  const bytewise = ReadableStream.from([...Buffer.from(body)].map((byte) => Uint8Array.of(byte)));
  const { client } = await stub(t, answer(event("error", { status: 409, code: "session_expired" })));
  await assert.rejects(collect(client.streamExecute("a", "1")), { code: "session_expired", status: 409 });
  t.mock.method(globalThis, "fetch", async () => new Response(bytewise));
  assert.deepEqual(await collect(client.streamExecute("a", "1")), [
    { type: "stdout", text: "é😀" },
    { type: "omitted", bytes: 9 },
    { type: "reply", reply: { status: "paused", newField: [1] } },
  ]);
});

test("events resume after the last one, or say that some were missed", async (t) => {
  const one = (id) => answer(event("session.started", { id, type: "session.started" }));
  const { client, requests } = await stub(t, answer(":\n\n"), one("e-1"), one("e-2"));
  const seen = [];
  for await (const { id, type } of await client.events()) if (seen.push(id || type) === 3) break;
  assert.deepEqual(seen, ["events.missed", "e-1", "e-2"]);
  assert.deepEqual(
    requests.map(({ headers }) => headers["last-event-id"]),
    [undefined, undefined, "e-1"],
  );
});

test("lists follow their cursors", async (t) => {
  const page = (id, next_cursor) => answer({ sessions: [{ id }], next_cursor });
  const { client, requests } = await stub(t, page("a", "c&1"), page("b", null));
  assert.deepEqual(await collect(client.listSessions({ status: "idle" })), [{ id: "a" }, { id: "b" }]);
  assert.match(requests[1].url, /\?status=idle&cursor=c%261$/);
});

test("another server's answer says to check the URL", async (t) => {
  for (const other of [
    answer("<html>"),
    answer({}),
    answer("null", 404),
    answer("", 307, { Location: "/x" }),
  ]) {
    const { client, requests } = await stub(t, other);
    await assert.rejects(client.execute("a", "1"), { code: "bad_response", message: /check the URL/ });
    assert.equal(requests.length, 1);
  }
});

test("what could name another route, session or file is never sent", async (t) => {
  const { client, requests } = await stub(t, RAN);
  for (const id of ["", ".", "..", "é".repeat(129), "\ud800", undefined, null, {}, 1.5, 2 ** 53, true]) {
    await assert.rejects(client.deleteSession(id), /A session id is/);
  }
  await assert.rejects(client.cancelCommand("a", ".."), /A command id is/);
  await assert.rejects(client.download("a", "\ud800"), { code: "invalid_path" });
  await assert.rejects(client.deleteSessions({ labels: {} }), /at least one label/);
  await assert.rejects(client.deleteSessions({ labels: { "a=b": "c" } }), /cannot hold "="/);
  await assert.rejects(client.fork("a", "b", { checkpointId: "" }), /cannot be empty/);
  await assert.rejects(client.execute("a", "1", { timeout: Number.NaN }), /timeout cannot be NaN/);
  assert.equal(requests.length, 0);
});

test("a bad URL or key is refused without being quoted", () => {
  const bad = [
    { url: "http://u:secret@h" },
    { url: "secret:80" },
    { url: "http://h?secret" },
    { apiKey: "secret\nx" },
  ];
  for (const options of bad) {
    assert.throws(
      () => new Client(options),
      (error) => error instanceof TypeError && !error.message.includes("secret"),
    );
  }
});
