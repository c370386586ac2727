// Values to and from the HTTP API's paths, queries and JSON.

import { badResponse, KernelBoxError, parseObject } from "./errors.js";
import type { SessionId } from "./options.js";

const MAX_ID_BYTES = 256;
/** The keys under these are the user's own. */
const OPAQUE = new Set(["data", "env", "labels"]);

/** Gives the text by which the daemon knows a thread id. */
export function sessionText(id: unknown): string {
  if (typeof id !== "string" && typeof id !== "bigint" && !Number.isSafeInteger(id)) {
    const given = typeof id === "number" || id === null ? id : typeof id;
    throw new TypeError(`A session id is a string or an integer, not ${given}.`);
  }
  return checkId(String(id), "A session id");
}

export function checkId(text: string, what: string): string {
  // Sent as they are, "", "." and ".." would name another route.
  if (["", ".", ".."].includes(text) || !text.isWellFormed() || Buffer.byteLength(text) > MAX_ID_BYTES) {
    const given = JSON.stringify(text.slice(0, 40));
    throw new TypeError(
      `${what} is 1 to ${MAX_ID_BYTES} bytes of UTF-8 other than "." and "..", not ${given}.`,
    );
  }
  return text;
}

export function sessionPath(id: SessionId, ...rest: string[]): string {
  return `/v1/sessions/${[sessionText(id), ...rest].map(encodeURIComponent).join("/")}`;
}

export function filePath(id: SessionId, route: string, path: string, rest: Query): string {
  if (typeof path !== "string" || !path.isWellFormed()) {
    throw new KernelBoxError("invalid_path", "A path must be text that UTF-8 can hold.");
  }
  return sessionPath(id, route) + query({ path, ...rest });
}

type Query = Record<string, string | boolean | string[] | object | undefined>;

export function query(values: Query): string {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    for (const item of [value ?? []].flat()) {
      parameters.append(name, typeof item === "string" ? item : JSON.stringify(item));
    }
  }
  return parameters.size ? `?${parameters}` : "";
}

export function selectors(labels: Record<string, string> = {}): string[] {
  return Object.entries(labels).map(([name, value]) => {
    // It would select by another label.
    if (name.includes("=")) throw new TypeError('The name of a label cannot hold "=".');
    return `${name}=${value}`;
  });
}

/** Every field is sent, so that the daemon refuses one that is misspelt. */
export function encode(fields: object): string {
  const snake = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  const checked = (name: string, value: unknown) => {
    // JSON would turn it into null, which means the default.
    if (typeof value === "number" && !Number.isFinite(value))
      throw new TypeError(`${name} cannot be ${value}.`);
    return value;
  };
  return JSON.stringify(convert(fields, snake, checked));
}

/** Reads an object that must have the field `mark`. Unknown fields are kept, and nulls are dropped. */
export function decode<T>(body: string, mark: keyof T & string): T {
  const camel = (name: string) => name.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
  const dated = (name: string, value: unknown) =>
    typeof value === "string" && (name === "time" || name.endsWith("_at")) ? new Date(value) : value;
  const result = convert(parseObject(body) ?? {}, camel, dated) as T;
  if (result[mark] === undefined) throw badResponse(body, 200);
  return result;
}

function convert(
  value: unknown,
  rename: (name: string) => string,
  revalue: (name: string, value: unknown) => unknown,
): unknown {
  if (Array.isArray(value)) return value.map((item) => convert(item, rename, revalue));
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== null && field !== undefined);
  return Object.fromEntries(
    fields.map(([name, field]) => [
      rename(name),
      OPAQUE.has(name) ? field : revalue(name, convert(field, rename, revalue)),
    ]),
  );
}
