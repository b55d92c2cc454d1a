import type { Provider } from './provider.js';

/** One loading of an adapter. It is loaded on first use, and once retired is closed when its calls have ended. */
export class Adapter {
  #loading: Promise<Provider> | undefined;
  #calls = 0;
  #retired = false;

  constructor(private readonly load: () => Promise<Provider>) {}

  provider(): Promise<Provider> {
    this.#loading ??= this.load().catch((error: unknown) => {
      this.#loading = undefined;
      throw error;
    });
    return this.#loading;
  }

  async use<T>(fn: (provider: Provider) => Promise<T>): Promise<T> {
    this.#calls++;
    try {
      return await fn(await this.provider());
    } finally {
      if (--this.#calls === 0 && this.#retired) await this.retire();
    }
  }

  async retire(): Promise<void> {
    this.#retired = true;
    if (this.#calls) return;
    const loading = this.#loading;
    this.#loading = undefined;
    await loading?.then((provider) => provider.close?.()).catch(() => undefined);
  }
}
