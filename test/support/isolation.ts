/** Keeps the SDKs' default credential chains away from metadata addresses, and their notices out of the output. */
export const isolatedEnv = {
  AWS_EC2_METADATA_DISABLED: 'true',
  METADATA_SERVER_DETECTION: 'none',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
};
