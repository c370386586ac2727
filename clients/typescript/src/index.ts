export { Client } from "./client.js";
export { KernelBoxError, NotFoundError, OverloadedError, UnreachableError } from "./errors.js";
export type * from "./options.js";
export type * from "./results.js";
