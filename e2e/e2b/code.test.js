import "./loopback.js";
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { NotFoundError, Sandbox, TimeoutError } from "@e2b/code-interpreter";
import { NO_TIMER } from "./envd.js";

const sandbox = await Sandbox.create(NO_TIMER);
after(() => sandbox.kill());

const text = async (code, options) => (await sandbox.runCode(code, options)).text;

test("output arrives while the cell runs", async () => {
  const other = await sandbox.createCodeContext();
  const heard = [];
  // print() writes a line in two parts, which may be sent apart.
  const code = `import os, sys, time; sys.stdout.write('é\\n'); sys.stderr.write('b\\n'); display(1)
while not os.path.exists('heard'): time.sleep(0.01)
1 / 0`;
  const execution = await sandbox.runCode(code, {
    onStdout: ({ line }) => heard.push(line),
    onStderr: ({ line }) => heard.push(line),
    onError: ({ name }) => heard.push(name),
    onResult: async (result) => {
      heard.push(result.text);
      await sandbox.runCode("open('heard', 'w').close()", { context: other });
    },
  });
  assert.deepEqual(heard, ["é\n", "b\n", "1", "ZeroDivisionError"]);
  assert.deepEqual(execution.logs, { stdout: ["é\n"], stderr: ["b\n"] });
  assert.match(execution.error.traceback, /1 \/ 0/);
  assert.equal(execution.executionCount, 1);
  await sandbox.removeCodeContext(other);
});

test("results", async () => {
  const { results } = await sandbox.runCode(`from PIL import Image
display(Image.new("RGB", (1, 1)))
display({"text/html": "<b>a</b>", "application/x-own": {"b": 2}}, raw=True)
{"a": [1]}`);
  const [image, page, last] = results;
  assert.equal(Buffer.from(image.png, "base64").subarray(1, 4).toString(), "PNG");
  assert.deepEqual([page.html, page.extra["application/x-own"]], ["<b>a</b>", { b: 2 }]);
  assert.deepEqual([last.json, last.isMainResult, page.isMainResult], [{ a: [1] }, true, false]);
});

test("envs, languages and timeouts", async () => {
  const read = "import os; os.environ.get('ONCE', 'unset')";
  assert.deepEqual([await text(read, { envs: { ONCE: "set" } }), await text(read)], ["set", "unset"]);
  assert.deepEqual((await sandbox.runCode("pwd", { language: "bash" })).logs.stdout, ["/home/user\n"]);
  await assert.rejects(sandbox.runCode("1", { language: "javascript" }), /"python" or "bash"/);
  await assert.rejects(sandbox.runCode("import time; time.sleep(3000)", { timeoutMs: 200 }), TimeoutError);
  assert.equal(await text("os.sep"), "/");
});

test("contexts", async () => {
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context);
  assert.equal(await text("import os; mine = 1; os.getcwd()", { context }), "/tmp");
  assert.equal(await text("'mine' in dir()"), "False");
  await sandbox.restartCodeContext(context);
  assert.equal(await text("'mine' in dir()", { context }), "False");
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { context }), NotFoundError);
});
