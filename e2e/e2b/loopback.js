// Each test file imports this first. Without these variables the SDKs would call E2B's servers.
import assert from "node:assert/strict";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.match(process.env[name] ?? "", /^http:\/\/127\.0\.0\.1:\d+$/, `${name}: run this through pytest`);
}
