/** Every error code, with its HTTP status, gRPC code and exit code. Codes are stable. */
export const ERRORS = {
  invalid_argument: { http: 400, grpc: 3, exit: 2 },
  unauthenticated: { http: 401, grpc: 16, exit: 1 },
  forbidden: { http: 403, grpc: 7, exit: 1 },
  not_found: { http: 404, grpc: 5, exit: 1 },
  pool_not_found: { http: 404, grpc: 5, exit: 2 },
  node_not_found: { http: 404, grpc: 5, exit: 1 },
  request_timeout: { http: 408, grpc: 4, exit: 1 },
  cap_reached: { http: 409, grpc: 8, exit: 3 },
  name_taken: { http: 409, grpc: 6, exit: 1 },
  wrong_state: { http: 409, grpc: 9, exit: 1 },
  pool_owned: { http: 409, grpc: 9, exit: 1 },
  too_large: { http: 413, grpc: 3, exit: 2 },
  unsupported_media_type: { http: 415, grpc: 3, exit: 2 },
  idempotency_mismatch: { http: 422, grpc: 9, exit: 2 },
  invalid_config: { http: 422, grpc: 9, exit: 2 },
  rate_limited: { http: 429, grpc: 14, exit: 1 },
  internal: { http: 500, grpc: 13, exit: 1 },
  unsupported: { http: 501, grpc: 12, exit: 1 },
  cloud_error: { http: 502, grpc: 2, exit: 1 },
  unavailable: { http: 503, grpc: 14, exit: 1 },
  retry_later: { http: 503, grpc: 14, exit: 1 },
} as const;

export type ErrorCode = keyof typeof ERRORS;

/** An error whose message is written for the caller and is safe to show. */
export class MusterError extends Error {
  override readonly name: string = 'MusterError';

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** Extra members of the problem document, such as `limitedBy`. */
    readonly details: Readonly<Record<string, string | number>> = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
