import { type DescFile, type DescService, type MessageInitShape, toBinary } from '@bufbuild/protobuf';
import { nestedTypes } from '@bufbuild/protobuf/reflect';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import { Code, type ConnectRouter } from '@connectrpc/connect';
import {
  ServerReflection,
  type ServerReflectionRequest,
  type ServerReflectionResponseSchema,
} from './gen/grpc/reflection/v1/reflection_pb.js';
import { ServerReflection as AlphaReflection } from './gen/grpc/reflection/v1alpha/reflection_pb.js';

type Answer = MessageInitShape<typeof ServerReflectionResponseSchema>['messageResponse'];

/** Describes `described`, and itself, from the descriptors in the generated code. */
export function addReflection(router: ConnectRouter, described: readonly DescService[]): void {
  const services = [...described, ServerReflection, AlphaReflection];
  const byName = new Map<string, DescFile>();
  const bySymbol = new Map<string, DescFile>();
  for (const file of services.flatMap((service) => withImports(service.file))) {
    byName.set(file.proto.name, file);
    for (const type of nestedTypes(file)) {
      bySymbol.set(type.typeName, file);
      const members = type.kind === 'service' ? type.methods : type.kind === 'message' ? type.fields : [];
      for (const member of members) bySymbol.set(`${type.typeName}.${member.name}`, file);
    }
  }

  function answer({ messageRequest: asked }: ServerReflectionRequest): Answer {
    switch (asked.case) {
      case 'listServices':
        return { case: 'listServicesResponse', value: { service: services.map(({ typeName: name }) => ({ name })) } };
      case 'fileByFilename':
        return fileAnswer(byName.get(asked.value));
      case 'fileContainingSymbol':
        return fileAnswer(bySymbol.get(asked.value));
      case 'allExtensionNumbersOfType':
        if (!bySymbol.has(asked.value)) return fileAnswer(undefined);
        return { case: 'allExtensionNumbersResponse', value: { baseTypeName: asked.value } };
      default:
        return fileAnswer(undefined);
    }
  }

  for (const { method } of [ServerReflection, AlphaReflection]) {
    router.rpc(method.serverReflectionInfo, async function* (requests: AsyncIterable<ServerReflectionRequest>) {
      for await (const request of requests) {
        yield { validHost: request.host, originalRequest: request, messageResponse: answer(request) };
      }
    });
  }
}

function withImports(file: DescFile): DescFile[] {
  return [...new Set([file, ...file.dependencies.flatMap(withImports)])];
}

function fileAnswer(file: DescFile | undefined): Answer {
  if (!file) return { case: 'errorResponse', value: { errorCode: Code.NotFound, errorMessage: 'Not found' } };
  const fileDescriptorProto = withImports(file).map(({ proto }) => toBinary(FileDescriptorProtoSchema, proto));
  return { case: 'fileDescriptorResponse', value: { fileDescriptorProto } };
}
