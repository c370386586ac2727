import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const BINARY = join(ROOT, "bin", "kernelboxd");

/** Gives a program's output, or fails with it. */
export function run(program, args, options) {
  return new Promise((resolve, reject) => {
    execFile(program, args, options, (error, stdout) => {
      if (error) reject(new Error(`${error.message}\n${stdout}`));
      else resolve(stdout);
    });
  });
}

/** Keeps a port, as the near end of a connection, from all but a server that asks for it by number. */
export async function holdPort() {
  const server = createServer((socket) => socket.resume());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const held = connect({ port: server.address().port, host: "127.0.0.1", localAddress: "127.0.0.1" });
  await once(held, "connect");
  const release = () => {
    held.end();
    server.close();
  };
  return { port: held.localPort, release };
}

/** `kernelboxd serve` in a deployment of its own, which `remove` takes away. */
export class Daemon {
  dataDir = mkdtempSync(join(tmpdir(), "kernelboxd-node-"));
  #deployment = `node-${randomUUID().slice(0, 8)}`;
  #flags;
  #held;
  #process;
  #exited;

  constructor(...flags) {
    this.#flags = ["--timeout", "5m", ...flags]; // a busy machine can stretch a cell past 60 s
  }

  /** Starts it, on the same port as before if it has run before. */
  async start() {
    assert.ok(existsSync(BINARY), "Run `make setup` first.");
    const { KERNELBOX_API_KEY: _, ...env } = process.env;
    const place = ["--data-dir", this.dataDir, "--deployment", this.#deployment];
    this.#held ??= await holdPort();
    const listen = ["--listen", `127.0.0.1:${this.#held.port}`];
    this.#process = spawn(BINARY, ["serve", ...place, ...listen, ...this.#flags], { env, cwd: this.dataDir });
    this.#exited = once(this.#process, "close");
    let log = "";
    this.#process.stderr.on("data", (text) => {
      log += text;
    });
    const [line] = await Promise.race([once(createInterface(this.#process.stdout), "line"), this.#exited]);
    assert.match(String(line), /is listening on/, log);
    this.url = line.split(" ").at(-1);
    this.apiKey = readFileSync(join(this.dataDir, "api-key"), "utf8").trim();
  }

  async kill(signal = "SIGKILL") {
    this.#process?.kill(signal);
    await this.#exited;
  }

  async remove() {
    await this.kill("SIGTERM");
    this.#held?.release();
    const ours = ["--quiet", `--filter=label=kernelboxd.deployment=${this.#deployment}`];
    for (const [kind, ...every] of [["container", "--all"], ["volume"]]) {
      const ids = (await run("docker", [kind, "ls", ...ours, ...every])).split("\n").filter(Boolean);
      if (ids.length) await run("docker", [kind, "rm", "--force", ...ids]);
    }
    rmSync(this.dataDir, { recursive: true });
  }
}
