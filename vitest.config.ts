import { defineConfig } from 'vitest/config';
import { isolatedEnv } from './test/support/isolation.js';

export default defineConfig({
  test: {
    include: ['test/{unit,contract,integration,simulation}/**/*.test.ts'],
    env: isolatedEnv,
    globalSetup: 'test/support/build.ts',
    // Many tests mostly wait, so even two cores have room for four.
    maxWorkers: 4,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
