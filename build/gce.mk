.PHONY: image-gce push-gce

image-gce: ## Write dist/image-gce.tar, whose controller has the Google Cloud provider (IMAGE=name:tag)
	$(MAKE) image COMMAND=fairlead-gce IMAGE_FILE=dist/image-gce.tar

push-gce: ## Publish that image (IMAGE=name:tag)
	$(MAKE) push COMMAND=fairlead-gce
