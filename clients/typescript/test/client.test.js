import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { createReadStream, openAsBlob } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import { Client, NotFoundError } from "kernelboxd";
import { client, collect, heldCell, newSession, setEnv, text, waitUntil } from "./harness.js";

const id = "client/one %2F?#é😀 ../+&\\";
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

test("a cell keeps state and gives all of its reply", async () => {
  const first = await client.execute(id, "x = [1, 2]; print('hi'); open('a', 'w').write('12')");
  assert.deepEqual([first.status, first.stdout, first.result, first.error], ["ok", "hi\n", "2", undefined]);
  assert.deepEqual(first.files, [{ path: "/workspace/a", size: 2 }]);
  const failed = await client.execute(id, "x[2]");
  assert.deepEqual([failed.status, failed.error.name], ["error", "IndexError"]);
  assert.equal((await client.execute(id, "cat a", { language: "bash" })).stdout, "12");
  assert.ok((await client.execute(id, "print('x' * 900)", { maxOutputChars: 300 })).truncated);
  assert.equal(
    (await client.execute(id, "import time; time.sleep(600)", { timeout: 0.1 })).status,
    "timeout",
  );

  const { variables } = await client.variables(id);
  assert.deepEqual(
    variables.find(({ name }) => name === "x"),
    { name: "x", type: "list", size: 2 },
  );
  const history = await collect(client.executions(id));
  assert.deepEqual([history.length, history[1].code, history[1].id], [5, "x[2]", failed.executionId]);
  assert.ok(history[0].startedAt <= new Date());
  assert.ok((await client.usage(id)).memoryBytes > 0);
  assert.equal((await client.getSession(id)).id, id);
});

test("a key runs its code once", async () => {
  const run = (code) => client.execute(id, code, { idempotencyKey: "k" });
  const [first, second] = [await run("x.append(3); x"), await run("x.append(3); x")];
  assert.deepEqual([first.replayed, second.replayed, second.result], [false, true, "[1, 2, 3]"]);
  await assert.rejects(run("1"), { name: "KernelBoxError", code: "idempotency_conflict", status: 409 });
});

test("a stream gives output while the cell runs, then displays and the reply", async () => {
  const cell = heldCell(id);
  const code = `${cell.code}\ndisplay({'application/json': {'made_at': 'a\\u2028b', 'no': None}}, raw=True)`;
  const events = client.streamExecute(id, code);
  assert.deepEqual((await events.next()).value, { type: "stdout", text: "waiting\n" });
  await cell.release();
  const rest = await collect(events);
  assert.deepEqual(rest.at(-2), {
    type: "display",
    data: { "application/json": { made_at: "a\u2028b", no: null } },
  });
  assert.equal(rest.at(-1).reply.stdout, "waiting\nreleased\n");
});

test("a signal stops its own cell, queued or running, and no other", async () => {
  const [cell, running, queued] = [heldCell(id), new AbortController(), new AbortController()];
  const first = client.execute(id, cell.code, { signal: running.signal });
  await cell.started();
  // Of two calls with one key, one is refused only once the other is in the queue.
  const options = { signal: queued.signal, idempotencyKey: "queued" };
  const ends = [1, 2].map((n) => client.execute(id, `never = ${n}`, options).catch((error) => error));
  assert.equal((await Promise.race(ends)).code, "idempotency_conflict");
  queued.abort(new Error("enough"));
  assert.ok((await Promise.all(ends)).includes(queued.signal.reason));
  assert.equal((await collect(client.executions(id))).at(-1).status, "running");

  running.abort();
  await assert.rejects(first, { name: "AbortError" });
  assert.equal((await client.execute(id, "'never' in dir()")).result, "False");
  assert.equal((await collect(client.executions(id))).at(-2).status, "interrupted");
});

test("leaving a stream stops its cell, and so does interrupt", async () => {
  for await (const _ of client.streamExecute(id, heldCell(id).code)) break;
  const cell = heldCell(id);
  const reply = client.execute(id, cell.code);
  await cell.started();
  assert.equal(await client.interrupt(id), true);
  assert.equal((await reply).status, "interrupted");
  assert.equal((await collect(client.executions(id))).at(-2).status, "interrupted");
});

test("commands give both streams, exact bytes and their exit code", async () => {
  const result = await client.runCommand(id, "echo $my_Name; pwd >&2; exit 3", {
    cwd: "/tmp",
    env: { my_Name: "a" },
  });
  assert.deepEqual([result.exitCode, result.stdout, result.stderr], [3, "a\n", "/tmp\n"]);
  assert.equal((await client.runCommand(id, "printf '\\377'", { encoding: "base64" })).output, "/w==");
  assert.ok((await client.runCommand(id, "sleep 600", { timeout: 0.1 })).timedOut);
});

test("a command is stopped by its id, by a signal and by leaving its stream", async () => {
  const start = async (options) => {
    const events = client.streamCommand(id, "echo $$; sleep 600", options);
    const pid = (await events.next()).value.text;
    const gone = () => waitUntil(async () => (await client.runCommand(id, `kill -0 ${pid}`)).exitCode !== 0);
    return { events, gone };
  };
  const named = await start({ commandId: "a/b c" });
  await client.cancelCommand(id, "a/b c");
  assert.ok((await collect(named.events)).at(-1).result.cancelled);

  const controller = new AbortController();
  const signalled = await start({ signal: controller.signal });
  controller.abort();
  await signalled.gone();
  await assert.rejects(signalled.events.next(), { name: "AbortError" });

  const left = await start();
  await left.events.return();
  await left.gone();
});

test("files go up from every kind of source, and come down whole or in pieces", async (t) => {
  const folder = await mkdtemp(join(tmpdir(), "kernelboxd-files-"));
  t.after(() => rm(folder, { recursive: true }));
  const [local, bytes, path] = [join(folder, "f"), randomBytes(2_500_000), "deep/a b+&=%é"];
  await writeFile(local, bytes);
  const sources = [bytes, await openAsBlob(local), createReadStream(local), new Blob([bytes]).stream()];
  for (const source of sources) {
    assert.deepEqual(await client.upload(id, path, source), {
      path: `/workspace/${path}`,
      size: bytes.length,
    });
    assert.equal(digest(await client.download(id, path)), digest(bytes));
  }
  const pieces = await collect(client.streamDownload(id, path));
  assert.ok(pieces.length > 1);
  assert.equal(digest(Buffer.concat(pieces)), digest(bytes));
  assert.equal((await client.upload(id, path, new Blob([]))).size, 0);

  const [entry] = (await client.listDirectory(id, "deep")).entries;
  assert.deepEqual([entry.name, entry.type, entry.modifiedAt instanceof Date], ["a b+&=%é", "file", true]);
  await assert.rejects(client.deleteFile(id, "deep"), { code: "directory_not_empty" });
  await client.deleteFile(id, "deep", { recursive: true });
  await assert.rejects(client.download(id, path), NotFoundError);
});

test("an upload that fails says why and leaves the old file", async () => {
  await client.upload(id, "kept", "öld");
  const controller = new AbortController();
  async function* partly(then) {
    yield "new";
    await then();
  }
  const broken = partly(() => Promise.reject(new RangeError("bad disk")));
  const stalled = partly(() => new Promise(() => controller.abort()));
  await assert.rejects(client.upload(id, "kept", broken), RangeError);
  await assert.rejects(client.upload(id, "kept", stalled, controller), { name: "AbortError" });
  await assert.rejects(client.upload(id, "kept", createReadStream("/no/such/file")), { code: "ENOENT" });
  await assert.rejects(client.upload(id, "kept", [1, 2]), TypeError);
  const large = new Uint8Array(33 << 20);
  for (const source of [large, new Blob([large])]) {
    await assert.rejects(client.upload(id, "kept", source), { code: "too_large" });
  }
  await assert.rejects(client.upload(id, "/etc/x", new Blob([large.subarray(8 << 20)])), {
    code: "permission_denied",
  });
  assert.equal(text(await client.download(id, "kept")), "öld");
});

test("checkpoints restore, fork and hibernate", async (t) => {
  const fork = newSession(t);
  const { checkpoint } = await client.execute(id, "n = 1; g = (i for i in x)", { checkpoint: true });
  assert.ok(checkpoint.skipped.some(({ name }) => name === "g"));
  await client.execute(id, "n = 2");
  const later = await client.checkpoint(id);
  const manual = (await client.checkpoints(id)).filter(({ kind }) => kind === "manual");
  assert.deepEqual(
    manual.map((saved) => saved.id),
    [checkpoint.id, later.id],
  );

  await client.fork(id, fork, { checkpointId: checkpoint.id });
  assert.equal((await client.execute(fork, "n")).result, "1");
  assert.equal((await client.hibernate(fork)).status, "hibernated");
  await client.restart(id);
  assert.equal((await client.execute(id, "n")).status, "error");
  await client.restore(id, later.id);
  assert.equal((await client.execute(id, "n")).result, "2");
});

test("sessions take options, are listed and deleted by label, and show as events", async () => {
  const [mine, labels] = [42, { made_by: `a=${randomUUID()}` }];
  const events = await client.events();
  const session = await client.ensureSession(mine, { labels, env: { myKey: "v" }, ttl: 3600, idleTtl: 900 });
  assert.deepEqual([session.id, session.labels, session.ttl, session.idleTtl], ["42", labels, 3600, 900]);
  assert.equal((await client.runCommand(42n, "printenv myKey")).output, "v\n");
  assert.deepEqual(
    (await collect(client.listSessions({ labels }))).map((found) => found.id),
    ["42"],
  );
  assert.equal(await client.deleteSessions({ labels }), 1);
  await assert.rejects(client.getSession(mine), { name: "NotFoundError", code: "session_not_found" });

  const next = async (stream) => {
    for await (const event of stream)
      if (event.session === "42" && event.type.startsWith("session.")) return event;
  };
  const started = await next(events);
  assert.deepEqual([started.type, started.time instanceof Date], ["session.started", true]);
  assert.equal((await next(await client.events({ after: started.id }))).type, "session.deleted");
});

test("a misspelt option is refused, not ignored", async () => {
  await assert.rejects(client.execute(id, "1", { timeoutMs: 5 }), /timeout_ms/);
  await assert.rejects(client.execute(id, "1", { sessionOptions: { profil: "x" } }), /profil/);
  await assert.rejects(client.fork(id, "other", { checkpoint: "x" }), /no option "checkpoint"/);
  assert.throws(() => new Client({ baseUrl: client.url }), /no option "baseUrl"/);
});

test("the key comes from the daemon's file, and is never shown", async (t) => {
  const key = process.env.KERNELBOX_API_KEY;
  setEnv(t, { KERNELBOX_API_KEY: "", KERNELBOX_DATA_DIR: process.env.KERNELBOX_TEST_DATA_DIR });
  const local = new Client();
  assert.equal((await local.getSession(id)).id, id);
  assert.ok(!inspect(local, { showHidden: true, depth: 9 }).includes(key));
  const stranger = new Client({ apiKey: "wrong" });
  await assert.rejects(stranger.getSession(id), { code: "unauthorized", status: 401 });
  await assert.rejects(stranger.upload(id, "a", new Blob(["a"])), { code: "unauthorized" });

  const fetched = t.mock.method(globalThis, "fetch", async () => new Response(null, { status: 204 }));
  await new Client({ url: "http://127.0.0.1.invalid" }).deleteSession(id);
  assert.equal(fetched.mock.calls[0].arguments[1].headers.has("Authorization"), false);
});
