# The addon that ships. A checkout includes this from its binding.gyp, and `rdma-verbs build` from one that it writes.
# Each sets node_addon_api to the folder of that package's headers.
{
  "targets": [
    {
      "target_name": "rdma_verbs",
      "sources": ["<!@(node scripts/native-sources.js)"],
      "include_dirs": [".", "<(node_addon_api)"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "cflags_cc!": ["-fno-exceptions", "-fno-rtti"],
      "cflags_cc": ["-std=gnu++17", "-fvisibility=hidden", "-fno-plt"],
      # Background threads can outlive the worker that loaded the addon, so its code must stay mapped.
      "ldflags": ["-Wl,-z,nodelete"],
      "libraries": ["-libverbs", "-lrdmacm", "-ldl"]
    }
  ]
}
