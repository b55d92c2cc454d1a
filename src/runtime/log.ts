type LogMethod = (fields: object, message: string) => void;

/** The part of pino that the core uses. Expected conditions are `info` or `debug`, never `error`. */
export interface Log {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

export const silentLog: Log = { debug() {}, info() {}, warn() {}, error() {} };
