WINDOWS_BINARY := $(BIN)/windows-amd64/fairlead.exe
# WINDOWS_BASE is Microsoft's base image for HostProcess containers, wherever you pull it from.
WINDOWS_IMAGE = -name '$(IMAGE)-windows' -windows-base '$(or $(WINDOWS_BASE),$(error Set WINDOWS_BASE: see docs/windows.md))'

.PHONY: windows image-windows push-windows

windows: $(WINDOWS_BINARY) ## Build bin/windows-amd64/fairlead.exe

image-windows: $(WINDOWS_BINARY) ## Write dist/image-windows.tar (IMAGE=name:tag, WINDOWS_BASE=image)
	$(MKIMAGE) $(WINDOWS_IMAGE) -output dist/image-windows.tar $^

push-windows: $(WINDOWS_BINARY) ## Publish that image as IMAGE-windows
	$(MKIMAGE) $(WINDOWS_IMAGE) -push $^
