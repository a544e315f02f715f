/* The interface of a native tool plugin: a shared library that agentprism trusts.
 *
 * Each function is called in a new process that ends afterwards, so nothing need be freed. The
 * process has the user's rights and environment, and starts in the project. All text is UTF-8
 * and ends in a zero byte. */
#ifndef AGENTPRISM_TOOL_H
#define AGENTPRISM_TOOL_H

#include <stdint.h>

#define AGENTPRISM_TOOL_ABI 1

#ifdef __cplusplus
extern "C" {
#endif

/* Returns AGENTPRISM_TOOL_ABI. */
uint32_t agentprism_tool_abi(void);

/* Returns a JSON array of {"name", "description", "inputSchema", "outputSchema"?}. */
const char *agentprism_tool_list(void);

/* `input` is JSON that matches the tool's schema. Sets `*output` to the result as JSON and
 * returns 0, or sets it to a message and returns anything else. */
int32_t agentprism_tool_call(const char *name, const char *input, const char **output);

#ifdef __cplusplus
}
#endif

#endif
