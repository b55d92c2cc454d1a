import { defineConfig } from 'vitest/config';
import { isolatedEnv } from './test/support/isolation.js';

export default defineConfig({
  test: {
    include: ['test/system/**/*.test.ts'],
    env: isolatedEnv,
    globalSetup: 'test/support/build.ts',
    maxWorkers: 2,
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
