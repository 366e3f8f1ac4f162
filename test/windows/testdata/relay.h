// Passes a DLL's calls to the fake HNS, whose Serve method describes the protocol.
// FAKE_PORT must be defined as the fake's port on the loopback address.

#include <winsock2.h>

#include <objbase.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#define EXPORT __declspec(dllexport) HRESULT WINAPI

static SRWLOCK lock = SRWLOCK_INIT;
static SOCKET fake = INVALID_SOCKET;

static BOOL dial(void) {
	WSADATA unused;
	if (WSAStartup(MAKEWORD(2, 2), &unused))
		return FALSE;
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(FAKE_PORT), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	fake = socket(AF_INET, SOCK_STREAM, 0);
	return connect(fake, (struct sockaddr *)&to, sizeof to) == 0;
}

static BOOL receive(void *buffer, int size) {
	for (int got; size > 0; size -= got, buffer = (char *)buffer + got)
		if ((got = recv(fake, buffer, size, 0)) <= 0)
			return FALSE;
	return TRUE;
}

// The reply's text goes to output if the call succeeds, and else to error. The
// caller frees either with CoTaskMemFree. Any of the three may be NULL.
static HRESULT relay(const char *name, PCWSTR first, PCWSTR second, PCWSTR body, void **handle, PWSTR *output, PWSTR *error) {
	size_t room = strlen(name) + wcslen(first) + wcslen(second) + wcslen(body) + 4;
	struct {
		uint32_t count;
		WCHAR text[];
	} *call = malloc(sizeof *call + room * sizeof(WCHAR));
	call->count = _snwprintf(call->text, room, L"%hs\n%ls\n%ls\n%ls", name, first, second, body);
	int size = sizeof *call + call->count * sizeof(WCHAR);

	struct {
		HRESULT result;
		uint32_t handle, count;
	} reply;
	PWSTR text = NULL;
	AcquireSRWLockExclusive(&lock);
	BOOL answered = (fake != INVALID_SOCKET || dial()) && send(fake, (char *)call, size, 0) == size && receive(&reply, sizeof reply) &&
			(text = CoTaskMemAlloc((reply.count + 1) * sizeof(WCHAR))) && receive(text, reply.count * sizeof(WCHAR));
	if (!answered) {
		closesocket(fake);
		fake = INVALID_SOCKET;
	}
	ReleaseSRWLockExclusive(&lock);
	free(call);
	if (!answered) {
		CoTaskMemFree(text);
		return HRESULT_FROM_WIN32(RPC_S_SERVER_UNAVAILABLE);
	}

	text[reply.count] = 0;
	PWSTR *taker = SUCCEEDED(reply.result) ? output : error;
	if (taker)
		*taker = text;
	else
		CoTaskMemFree(text);
	if (handle)
		*handle = (void *)(uintptr_t)reply.handle;
	return reply.result;
}
