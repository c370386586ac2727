// Where the daemon is, and the key to show it.

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { refuseUnknown } from "./errors.js";
import type { ClientOptions } from "./options.js";

const DEFAULT_URL = "http://127.0.0.1:8080";
const THIS_MACHINE = /^(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\])$/;
const MAX_REMEMBERED = 256;

/** A daemon that has answered any of the process's clients is worth waiting for. */
const reached = new Set<string>();

export class Endpoint {
  readonly url: string;
  readonly retryFor: number;
  readonly #local: boolean;
  #key: string;

  constructor({ url, apiKey, retryFor = 60, ...rest }: ClientOptions) {
    refuseUnknown("Client", rest);
    if (!(retryFor >= 0)) throw new TypeError("retryFor is a number of seconds, 0 or more.");
    const parsed = parseUrl(url || process.env.KERNELBOX_URL || DEFAULT_URL);
    this.url = parsed.href.replace(/\/+$/, "");
    this.retryFor = retryFor;
    this.#local = THIS_MACHINE.test(parsed.hostname);
    this.#key = checkKey(apiKey || process.env.KERNELBOX_API_KEY || "");
  }

  get reached(): boolean {
    return reached.has(this.url);
  }

  set reached(answered: boolean) {
    reached.delete(this.url);
    if (answered) reached.add(this.url);
    const [oldest] = reached;
    if (oldest && reached.size > MAX_REMEMBERED) reached.delete(oldest);
  }

  authorization(): Record<string, string> {
    // The file appears when the daemon first starts, which may be after the client is made.
    // It is this machine's secret, so no other host is shown it.
    if (!this.#key && this.#local) this.#key = generatedKey();
    return this.#key ? { Authorization: `Bearer ${this.#key}` } : {};
  }
}

function parseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || /[?#]/.test(text)) {
    // The URL is not quoted back, as it may hold a password.
    throw new TypeError(`The daemon's URL must look like ${DEFAULT_URL}, with no user, query or fragment.`);
  }
  return url;
}

function checkKey(text: string): string {
  const key = text.trim();
  // fetch would quote it in its error.
  if (/[^ -~]/.test(key)) throw new TypeError("The API key must be printable ASCII.");
  return key;
}

function generatedKey(): string {
  try {
    const { KERNELBOX_DATA_DIR, XDG_STATE_HOME } = process.env;
    const folder =
      KERNELBOX_DATA_DIR || join(XDG_STATE_HOME || join(homedir(), ".local", "state"), "kernelboxd");
    return checkKey(readFileSync(join(folder, "api-key"), "utf8"));
  } catch {
    return ""; // the daemon's 401 says how to give a key
  }
}
