// Stands in for the library of the v1 API.

#include "relay.h"

EXPORT HNSCall(PCWSTR method, PCWSTR path, PCWSTR body, PWSTR *reply) {
	return relay(__func__, method, path, body, NULL, reply, NULL);
}
