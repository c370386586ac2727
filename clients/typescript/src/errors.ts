/** A call failed. What the code in a cell does is a result, never one of these. */
export class KernelBoxError extends Error {
  override name = "KernelBoxError";
  /** The daemon's stable name for the problem, such as `file_not_found`. */
  readonly code: string;
  /** What happened and what to do about it. */
  readonly detail: string;
  /** The HTTP status, if there was an answer. */
  readonly status: number | undefined;

  constructor(code: string, detail: string, status?: number, options?: { cause?: unknown }) {
    super(`${code}: ${detail}`, options);
    this.code = code;
    this.detail = detail;
    this.status = status;
  }
}

/** There is no such session, file or checkpoint. */
export class NotFoundError extends KernelBoxError {
  override name = "NotFoundError";
}

/** The daemon still could not take the call when the time for retries ran out. */
export class OverloadedError extends KernelBoxError {
  override name = "OverloadedError";
}

/** The daemon did not answer. The code is `connection_lost` if the call may have run, else `unreachable`. */
export class UnreachableError extends KernelBoxError {
  override name = "UnreachableError";
}

export const BAD_RESPONSE = "bad_response";

const BY_STATUS: Record<number, typeof KernelBoxError> = {
  404: NotFoundError,
  429: OverloadedError,
  503: OverloadedError,
};

/** Turns a problem document, or whatever a gateway sent in its place, into an error. */
export function fromProblem(body: string, httpStatus: number): KernelBoxError {
  const problem = parseObject(body);
  if (typeof problem?.code !== "string") return badResponse(body, httpStatus);
  const status = typeof problem.status === "number" ? problem.status : httpStatus;
  return new (BY_STATUS[status] ?? KernelBoxError)(problem.code, String(problem.detail ?? ""), status);
}

export function badResponse(body: string, status?: number): KernelBoxError {
  const answer = status ? `HTTP ${status}: ${JSON.stringify(body.slice(0, 200))}` : body;
  return new KernelBoxError(
    BAD_RESPONSE,
    `Not an answer from kernelboxd, so check the URL. ${answer}`,
    status,
  );
}

export function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Whether other arguments could have succeeded, so that a model should hear of it. */
export function blamesArguments(error: KernelBoxError): boolean {
  return ["invalid_request", "invalid_path", "too_large"].includes(error.code);
}

/** A setting that is misspelt, and so ignored, could leave code in the wrong sandbox. */
export function refuseUnknown(owner: string, rest: object): void {
  const [name] = Object.keys(rest);
  if (name !== undefined) throw new TypeError(`${owner} has no option ${JSON.stringify(name)}.`);
}
