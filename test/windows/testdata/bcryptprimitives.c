// Go's runtime needs this library to start, and Wine 8 lacks it.

#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T size) {
	return RtlGenRandom(buffer, size);
}
