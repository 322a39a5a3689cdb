// Compiles only if the CUDA shim's own declarations match NVIDIA's headers.
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <nvtx3/nvToolsExtPayload.h>

#include "cuda/cupti_abi.h"
#include "cuda/nvtx_abi.h"
#include "cuda/ranges_abi.h"

#define EQUAL(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours);
#define AT(ours, theirs) EQUAL(offsetof(struct OURS, ours), offsetof(THEIRS, theirs))
#define SAME(ours, theirs) \
    AT(ours, theirs) EQUAL(sizeof(((struct OURS *)0)->ours), sizeof(((THEIRS *)0)->theirs))
#define WHOLE EQUAL(sizeof(struct OURS), sizeof(THEIRS))
#define PC(name) CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name
#define COPY(name) CUPTI_ACTIVITY_MEMCPY_KIND_##name

EQUAL(CUPTI_API_VERSION >= NV_OLDEST_VERSION && CUPTI_API_VERSION < NV_FIRST_UNKNOWN_VERSION, 1)
EQUAL(NV_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
EQUAL(NV_OUT_OF_MEMORY, CUPTI_ERROR_OUT_OF_MEMORY)
EQUAL(NV_HARDWARE_BUSY, CUPTI_ERROR_HARDWARE_BUSY)
EQUAL(NV_MULTIPLE_SUBSCRIBERS, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
EQUAL(NV_UNKNOWN, CUPTI_ERROR_UNKNOWN)
EQUAL(NV_DRIVER_API, CUPTI_CB_DOMAIN_DRIVER_API)
EQUAL(NV_RUNTIME_API, CUPTI_CB_DOMAIN_RUNTIME_API)
EQUAL(NV_RESOURCE, CUPTI_CB_DOMAIN_RESOURCE)
EQUAL(NV_STATE, CUPTI_CB_DOMAIN_STATE)
EQUAL(NV_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_CONTEXT_CREATED)
EQUAL(NV_CONTEXT_DESTROY_STARTING, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)
EQUAL(NV_MODULE_PROFILED, CUPTI_CBID_RESOURCE_MODULE_PROFILED)
EQUAL(NV_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_LOADED)
EQUAL(NV_STATE_FATAL_ERROR, CUPTI_CBID_STATE_FATAL_ERROR)
EQUAL(NV_API_ENTER, CUPTI_API_ENTER)
EQUAL(NV_FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)
EQUAL(NV_ATTRIBUTE_HOST_PINNED, CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED)
EQUAL(NV_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY)
EQUAL(NV_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET)
EQUAL(NV_DEVICE, CUPTI_ACTIVITY_KIND_DEVICE)
EQUAL(NV_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
EQUAL(NV_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2)
EQUAL(NV_HOST_TO_DEVICE, COPY(HTOD)) EQUAL(NV_DEVICE_TO_HOST, COPY(DTOH))
EQUAL(NV_HOST_TO_ARRAY, COPY(HTOA)) EQUAL(NV_ARRAY_TO_HOST, COPY(ATOH))
EQUAL(NV_HOST_TO_HOST, COPY(HTOH)) EQUAL(NV_PEER_TO_PEER, COPY(PTOP))
EQUAL(NV_PC_PERIOD, PC(SAMPLING_PERIOD)) EQUAL(NV_PC_STALLS, PC(STALL_REASON))
EQUAL(NV_PC_SCRATCH, PC(SCRATCH_BUFFER_SIZE)) EQUAL(NV_PC_HARDWARE, PC(HARDWARE_BUFFER_SIZE))
EQUAL(NV_PC_MODE, PC(COLLECTION_MODE)) EQUAL(NV_PC_BUFFER, PC(SAMPLING_DATA_BUFFER))
EQUAL(NV_PC_CONTINUOUS, CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS)
EQUAL(NV_STALL_NAME_BYTES, CUPTI_STALL_REASON_STRING_SIZE)
EQUAL(NVX_CALLBACKS, NVTX_ETID_CALLBACKS)
EQUAL(NVX_CORE, NVTX_CB_MODULE_CORE) EQUAL(NVX_CORE2, NVTX_CB_MODULE_CORE2)
EQUAL(NVX_ASCII, NVTX_MESSAGE_TYPE_ASCII) EQUAL(NVX_UNICODE, NVTX_MESSAGE_TYPE_UNICODE)
EQUAL(NVX_REGISTERED, NVTX_MESSAGE_TYPE_REGISTERED)
#define PLACE(module, name, place) EQUAL(place, NVTX_CBID_##module##_##name)
NVX_FUNCTIONS(PLACE)
#define EXISTS(name, ...) EQUAL(sizeof(&cupti##name), sizeof(void *))
NV_FUNCTIONS(EXISTS)
NV_RANGE_FUNCTIONS(EXISTS)
// Later versions add fields, and accept the shorter struct.
#define FITS(name, type, bytes) EQUAL(16 + bytes <= CUpti_##type##_Params_STRUCT_SIZE, 1)
NV_RANGE_FUNCTIONS(FITS)
#define ARGUMENT(type, field, place) EQUAL(16 + place, offsetof(CUpti_##type##_Params, field))
ARGUMENT(RangeProfiler_SetConfig, range, 40) ARGUMENT(RangeProfiler_SetConfig, replayMode, 44)
ARGUMENT(RangeProfiler_SetConfig, minNestingLevel, 58)
ARGUMENT(RangeProfiler_SetConfig, targetNestingLevel, 72)
ARGUMENT(RangeProfiler_GetCounterDataSize, counterDataSize, 40)
ARGUMENT(Profiler_Host_Initialize, pHostObject, 24)
EQUAL(NV_FOR_RANGES, CUPTI_PROFILER_TYPE_RANGE_PROFILER) EQUAL(NV_AUTO_RANGE, CUPTI_AutoRange)
EQUAL(NV_USER_REPLAY, CUPTI_UserReplay) EQUAL(NV_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
EQUAL(NV_NOT_SUPPORTED, CUPTI_ERROR_NOT_SUPPORTED) EQUAL(NV_MEMORY, CUPTI_ACTIVITY_KIND_MEMORY2)
EQUAL(NV_ALLOCATION, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION)
EQUAL(NV_DEVICE_MEMORY, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE)
EQUAL(NV_ARRAY, CUPTI_ACTIVITY_MEMORY_KIND_ARRAY) EQUAL(NV_MANAGED, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED)

// Each struct names its two sides anew, so the test compiles this with warnings off.
#define OURS nv_call
#define THEIRS CUpti_CallbackData
WHOLE SAME(site, callbackSite) SAME(name, functionName) SAME(status, functionReturnValue)
SAME(correlation, correlationId) SAME(symbol, symbolName) SAME(parameters, functionParams)
SAME(context, context)

#define OURS nv_resource
#define THEIRS CUpti_ResourceData
WHOLE SAME(context, context) SAME(module, resourceDescriptor)

#define OURS nv_module
#define THEIRS CUpti_ModuleResourceData
WHOLE SAME(size, cubinSize) SAME(cubin, pCubin)

#define OURS nv_state
#define THEIRS CUpti_StateData
SAME(status, notification.result)

#define OURS nv_kernel
#define THEIRS CUpti_ActivityKernel9
SAME(registers, registersPerThread) SAME(start, start) SAME(end, end) SAME(device, deviceId)
SAME(stream, streamId) SAME(grid[0], gridX) SAME(block[0], blockX)
SAME(static_shared, staticSharedMemory) SAME(dynamic_shared, dynamicSharedMemory)
SAME(correlation, correlationId) SAME(name, name) SAME(graph_node, graphNodeId)

#define OURS nv_memory
#define THEIRS CUpti_ActivityMemory4
SAME(operation, memoryOperationType) SAME(memory, memoryKind) SAME(correlation, correlationId)
SAME(address, address) SAME(bytes, bytes) SAME(time, timestamp) SAME(device, deviceId)

#define OURS nv_launch
#define THEIRS cuLaunchKernel_params
SAME(size.grid[0], gridDimX) SAME(size.block[0], blockDimX) SAME(size.shared_bytes, sharedMemBytes)

#define OURS nv_launch_config
#define THEIRS CUlaunchConfig
WHOLE SAME(size.shared_bytes, sharedMemBytes) SAME(attributes, attrs) SAME(attribute_count, numAttrs)

#define OURS nv_launch_attribute
#define THEIRS CUlaunchAttribute
WHOLE SAME(value[0], value.cooperative)

#define OURS nv_transfer
#define THEIRS CUpti_ActivityMemcpy6
SAME(direction, copyKind) SAME(source_memory, srcKind) SAME(target_memory, dstKind)
 SAME(bytes, bytes) SAME(start, start) SAME(end, end)
SAME(device, deviceId) SAME(stream, streamId) SAME(correlation, correlationId)

#define OURS nv_transfer
#define THEIRS CUpti_ActivityMemset4
SAME(bytes, bytes) SAME(start, start) SAME(end, end) SAME(device, deviceId) SAME(stream, streamId)
SAME(correlation, correlationId)

#define OURS nv_transfer
#define THEIRS CUpti_ActivityMemcpyPtoP4
SAME(direction, copyKind) SAME(source_memory, srcKind) SAME(target_memory, dstKind)
 SAME(bytes, bytes) SAME(start, start) SAME(end, end)
SAME(device, deviceId) SAME(stream, streamId) SAME(peer_correlation, correlationId)

#define OURS nv_device
#define THEIRS CUpti_ActivityDevice5
SAME(id, id) SAME(uuid, uuid) SAME(name, name)

#define OURS nv_stall
#define THEIRS CUpti_PCSamplingStallReason
WHOLE SAME(index, pcSamplingStallReasonIndex) SAME(samples, samples)

#define OURS nv_pc
#define THEIRS CUpti_PCSamplingPCData
WHOLE SAME(cubin_crc, cubinCrc) SAME(offset, pcOffset) SAME(function, functionName)
SAME(stall_count, stallReasonCount) SAME(stalls, stallReason)

#define OURS nv_pcs
#define THEIRS CUpti_PCSamplingData
WHOLE SAME(room, collectNumPcs) SAME(taken, totalSamples) SAME(dropped, droppedSamples)
SAME(count, totalNumPcs) SAME(remaining, remainingNumPcs) SAME(pcs, pPcData)
SAME(without_address, nonUsrKernelsTotalSamples)

#define OURS nv_pc_attribute
#define THEIRS CUpti_PCSamplingConfigurationInfo
WHOLE SAME(type, attributeType) SAME(values, attributeData)

#define OURS nv_pc_request
#define THEIRS CUpti_PCSamplingGetStallReasonsParams
WHOLE SAME(context, ctx) SAME(arguments[0], numStallReasons) SAME(arguments[1], stallReasonIndex)
SAME(arguments[2], stallReasons)

#define OURS nv_pc_request
#define THEIRS CUpti_PCSamplingConfigurationInfoParams
SAME(arguments[0], numAttributes) SAME(arguments[1], pPCSamplingConfigurationInfo)

#define OURS nv_pc_request
#define THEIRS CUpti_PCSamplingGetDataParams
SAME(arguments[0], pcSamplingData)

#define OURS nv_crc_request
#define THEIRS CUpti_GetCubinCrcParams
WHOLE SAME(cubin_size, cubinSize) SAME(cubin, cubin) SAME(crc, cubinCrc)

#define OURS nv_availability
#define THEIRS CUpti_PmSampling_GetCounterAvailability_Params
WHOLE SAME(device, deviceIndex) SAME(image_size, counterAvailabilityImageSize)
SAME(image, pCounterAvailabilityImage)

#define OURS nvx_attributes
#define THEIRS nvtxEventAttributes_t
WHOLE SAME(size, size) SAME(message_type, messageType) SAME(message, message)
SAME(payload_type, payloadType) SAME(payload_count, reserved0) SAME(payloads, payload)

#define OURS nvx_callbacks
#define THEIRS NvtxExportTableCallbacks
WHOLE SAME(get_table, GetModuleFunctionTable)

#define OURS nvx_payload
#define THEIRS nvtxPayloadData_t
WHOLE SAME(schema, schemaId) SAME(size, size) SAME(data, payload)

#define OURS nvx_entry
#define THEIRS nvtxPayloadSchemaEntry_t
WHOLE SAME(flags, flags) SAME(type, type) SAME(length, arrayOrUnionDetail) SAME(offset, offset)

#define OURS nvx_schema
#define THEIRS nvtxPayloadSchemaAttr_t
SAME(fields, fieldMask) SAME(name, name) SAME(type, type) SAME(entries, entries)
SAME(count, numEntries) SAME(packing, packAlign) SAME(id, schemaId)

#define OURS nvx_extension
#define THEIRS nvtxExtModuleInfo_t
WHOLE SAME(id, moduleId) SAME(segment_count, segmentsCount) SAME(segments, segments)
SAME(types, extInfo)

#define PLACE(name, place) EQUAL(place, NVTX3EXT_CBID_nvtx##name)
NVX_PAYLOAD_FUNCTIONS(PLACE)

int main(void) {}
