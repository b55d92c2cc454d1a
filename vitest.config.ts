import { defineConfig } from 'vitest/config';

/** Keeps the SDKs' default credential chains away from metadata addresses. */
export const isolatedEnv = {
  AWS_EC2_METADATA_DISABLED: 'true',
  METADATA_SERVER_DETECTION: 'none',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
};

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
