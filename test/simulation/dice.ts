import { fraction, seededRandom } from '../fakes/model.js';

export class Dice {
  readonly #random;

  constructor(seed: string) {
    this.#random = seededRandom(seed);
  }

  /** Both ends included. */
  int(least: number, most: number) {
    return least + Math.floor(fraction(this.#random) * (most - least + 1));
  }

  chance(probability: number) {
    return fraction(this.#random) < probability;
  }

  pick<T>(items: readonly T[]) {
    return items[this.int(0, items.length - 1)];
  }
}
