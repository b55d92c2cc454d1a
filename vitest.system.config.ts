import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';
import { isolatedEnv } from './test/support/isolation.js';

const SLOWEST = /\/(boot|boot-vm|package|image|mutants)\.test\.ts$/;

/** So that no long test is left running alone at the end. */
class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) => Number(!SLOWEST.test(moduleId));
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: ['test/system/**/*.test.ts'],
    env: isolatedEnv,
    globalSetup: 'test/support/build.ts',
    maxWorkers: 2,
    sequence: { sequencer: SlowestFirst },
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
