// Runs the test files against one daemon. Arguments go to `node --test`: npm test -- test/client.test.js

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Daemon } from "./daemon.js";

const args = process.argv.slice(2);
if (!args.some((arg) => arg.endsWith(".js"))) {
  args.push(...readdirSync("test").flatMap((name) => (name.endsWith(".test.js") ? `test/${name}` : [])));
}

// No test may report to a tracing service.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^LANG(SMITH|CHAIN)_/.test(name)),
);

const limits = ["--max-sessions", "64", "--max-checkpoints", "200", "--max-upload-bytes", String(32 << 20)];
const daemon = new Daemon("--pool", "2", "--config", "tenants.yaml", ...limits);
const limitedKey = randomUUID();
try {
  const limited = { keys: [limitedKey], "rate-limit": 1, "rate-burst": 1 };
  writeFileSync(join(daemon.dataDir, "tenants.yaml"), JSON.stringify({ tenants: { limited } }));
  await daemon.start();
  Object.assign(env, {
    KERNELBOX_URL: daemon.url,
    KERNELBOX_API_KEY: daemon.apiKey,
    KERNELBOX_TEST_DATA_DIR: daemon.dataDir,
    KERNELBOX_TEST_LIMITED_KEY: limitedKey,
  });
  const flags = ["--test", "--test-reporter=spec", "--test-concurrency=2", "--test-timeout=900000"];
  const tests = spawn(process.execPath, [...flags, ...args], { env, stdio: "inherit" });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => tests.kill(signal));
  const [code] = await once(tests, "exit");
  process.exitCode = code ?? 1;
} finally {
  await daemon.remove();
}
