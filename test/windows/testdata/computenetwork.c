// Stands in for the library of the v2 API.

#include "relay.h"

static HRESULT call(const char *name, void *handle, REFGUID id, PCWSTR body, void **opened, PWSTR *output, PWSTR *error) {
	WCHAR number[11] = L"", guid[39] = L"";
	if (handle)
		_ultow((uintptr_t)handle, number, 10);
	if (id)
		StringFromGUID2(id, guid, ARRAYSIZE(guid));
	return relay(name, number, guid, body, opened, output, error);
}

#define READABLE(X)                                                                                  \
	EXPORT HcnEnumerate##X##s(PCWSTR query, PWSTR *ids, PWSTR *error) {                          \
		return call(__func__, NULL, NULL, query, NULL, ids, error);                          \
	}                                                                                            \
	EXPORT HcnOpen##X(REFGUID id, void **opened, PWSTR *error) {                                 \
		return call(__func__, NULL, id, L"", opened, NULL, error);                           \
	}                                                                                            \
	EXPORT HcnQuery##X##Properties(void *handle, PCWSTR query, PWSTR *document, PWSTR *error) { \
		return call(__func__, handle, NULL, query, NULL, document, error);                   \
	}                                                                                            \
	EXPORT HcnClose##X(void *handle) {                                                           \
		return call(__func__, handle, NULL, L"", NULL, NULL, NULL);                          \
	}

READABLE(Network)
READABLE(Endpoint)
READABLE(LoadBalancer)

EXPORT HcnCreateEndpoint(void *network, REFGUID id, PCWSTR document, void **opened, PWSTR *error) {
	return call(__func__, network, id, document, opened, NULL, error);
}

EXPORT HcnDeleteEndpoint(REFGUID id, PWSTR *error) {
	return call(__func__, NULL, id, L"", NULL, NULL, error);
}

EXPORT HcnCreateLoadBalancer(REFGUID id, PCWSTR document, void **opened, PWSTR *error) {
	return call(__func__, NULL, id, document, opened, NULL, error);
}

EXPORT HcnModifyLoadBalancer(void *handle, PCWSTR document, PWSTR *error) {
	return call(__func__, handle, NULL, document, NULL, NULL, error);
}

EXPORT HcnDeleteLoadBalancer(REFGUID id, PWSTR *error) {
	return call(__func__, NULL, id, L"", NULL, NULL, error);
}
