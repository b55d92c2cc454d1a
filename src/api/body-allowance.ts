import { MusterError } from '../model/errors.js';
import type { ApiLimits } from './limits.js';

export interface CountedBody {
  /** Throws if there is no room for these bytes. */
  add(bytes: number): void;
  close(): void;
}

/** Caps the memory that bodies take between their arrival and their answer. A small body always has room. */
export class BodyAllowance {
  /** By caller. Those who are not known until their body has been read share one entry. */
  readonly #held = new Map<string | undefined, number>();
  #total = 0;

  constructor(private readonly limits: ApiLimits) {}

  open(caller: string | undefined): CountedBody {
    const { smallBodyBytes, heldBytes, heldBytesOfCaller } = this.limits;
    let [size, isClosed] = [0, false];
    return {
      add: (bytes) => {
        if (isClosed) return;
        const own = (this.#held.get(caller) ?? 0) + bytes;
        if (size + bytes > smallBodyBytes && (own > heldBytesOfCaller || this.#total + bytes > heldBytes)) {
          const whose = own > heldBytesOfCaller ? `${heldBytesOfCaller} bytes for one caller` : `${heldBytes} bytes`;
          throw new MusterError('rate_limited', `The bodies that await an answer are at the limit of ${whose}`);
        }
        size += bytes;
        this.#count(caller, bytes);
      },
      close: () => {
        if (!isClosed) this.#count(caller, -size);
        isClosed = true;
      },
    };
  }

  #count(caller: string | undefined, bytes: number): void {
    const own = (this.#held.get(caller) ?? 0) + bytes;
    if (own > 0) this.#held.set(caller, own);
    else this.#held.delete(caller);
    this.#total += bytes;
  }
}
