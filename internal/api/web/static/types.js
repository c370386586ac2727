// The parts of the API's replies that the page reads. Only tsc loads this file.

/**
 * @typedef {object} Session
 * @property {string} id
 * @property {string} status
 * @property {string} profile
 * @property {Record<string, string>} labels
 * @property {number} generation
 * @property {number} executions
 * @property {string} created_at
 * @property {string} last_used_at
 */

/** @typedef {{memory_bytes: number, disk_bytes: number}} Usage */

/** @typedef {Record<string, unknown>} Bundle An output's forms, by MIME type. */

/**
 * @typedef {object} Reply
 * @property {string} status
 * @property {string} text
 * @property {string} stdout
 * @property {string} stderr
 * @property {string | null} result
 * @property {{name: string, value: string, traceback: string} | null} error
 * @property {{data: Bundle}[] | null} displays
 * @property {{path: string, size: number}[] | null} files
 * @property {boolean} truncated
 */

/**
 * @typedef {object} Execution
 * @property {string} id
 * @property {number} number
 * @property {string} source
 * @property {string} language
 * @property {string} code
 * @property {string} status
 * @property {string} started_at
 * @property {number} duration_ms
 * @property {boolean} undone
 * @property {Reply} [reply]
 */

/** @typedef {{execution_id?: string, text?: string, data?: Bundle, display_id?: string}} Output */

/** @typedef {{name: string, type: string, size: number, modified_at: string}} Entry */
/** @typedef {{path: string, entries: Entry[], truncated: boolean}} Listing */

export {};
