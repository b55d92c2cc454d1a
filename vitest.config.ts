import { defineConfig } from 'vitest/config';
import { isolatedEnv } from './test/support/isolation.js';

export { isolatedEnv };

export default defineConfig({
  test: {
    include: ['test/{unit,contract,integration,simulation}/**/*.test.ts'],
    env: isolatedEnv,
    globalSetup: 'test/support/build.ts',
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
