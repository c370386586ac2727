// Calls to the daemon. The key goes in a header and never in a cookie, so no other site can use it.

const KEY_ITEM = "kernelboxd.key";

export class ApiError extends Error {
  /**
   * @param {string} code
   * @param {string} detail
   */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/**
 * @param {unknown} error
 * @param {string} code
 */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;

/** @param {string} key */
export const keepKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

export const forgetKey = () => sessionStorage.removeItem(KEY_ITEM);

/**
 * Paths are relative, so that the page works under a proxy's prefix.
 * @param {string} id
 * @param {string} [rest]
 * @param {string} [path] of a file
 */
export function sessionPath(id, rest = "", path = undefined) {
  const query = path === undefined ? "" : `?${new URLSearchParams({ path })}`;
  return `v1/sessions/${encodeURIComponent(id)}${rest}${query}`;
}

/** @typedef {RequestInit & {json?: unknown, key?: string}} Options */

/**
 * Resolves only to a success.
 * @param {string} path
 * @param {Options} [options]
 */
export async function request(path, { json, key = sessionStorage.getItem(KEY_ITEM) ?? "", ...init } = {}) {
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer ${key}`);
  if (json !== undefined) {
    headers.set("Content-Type", "application/json");
    init.body = JSON.stringify(json);
  }
  const response = await fetch(path, { ...init, headers, cache: "no-store" }).catch((error) => {
    throw init.signal?.aborted ? error : new ApiError("unreachable", "The daemon is not answering.");
  });
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new ApiError(problem.code ?? "", problem.detail ?? `The server answered ${response.status}.`);
  }
  return response;
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export const call = async (path, options) => (await request(path, options)).json();
