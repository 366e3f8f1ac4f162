package controller

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "fairlead.dev/fairlead/api/v1"
	"fairlead.dev/fairlead/internal/kube"
	"fairlead.dev/fairlead/internal/model"
)

// watch has the store follow the cluster, and returns once it holds all of it.
func (s *store) watch(ctx context.Context, informers cache.Informers) error {
	w := &watcher{informers: informers}
	follow(ctx, w, &corev1.Service{}, s.setService)
	follow(ctx, w, &discoveryv1.EndpointSlice{}, s.setSlice)
	follow(ctx, w, &corev1.Namespace{}, s.setNamespace)
	follow(ctx, w, &corev1.Node{}, s.setNode)
	follow(ctx, w, &v1.NodeReport{}, s.setReport)
	if meta.IsNoMatchError(w.err) {
		return fmt.Errorf("%w; install Fairlead's CRDs", w.err)
	}
	if w.err == nil && !toolscache.WaitForCacheSync(ctx.Done(), w.synced...) {
		return ctx.Err()
	}
	return w.err
}

type watcher struct {
	informers cache.Informers
	synced    []toolscache.InformerSynced
	err       error
}

// follow has set called with each version of each object of a kind, and with
// nil when one is gone.
func follow[T client.Object](ctx context.Context, w *watcher, kind T, set func(model.Key, T)) {
	put := func(item any) {
		if object, ok := item.(T); ok {
			set(kube.KeyOf(object), object)
		}
	}
	handler := toolscache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, item any) { put(item) },
		DeleteFunc: func(item any) {
			if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
				var gone T
				set(model.Key(name), gone)
			}
		},
	}

	var registration toolscache.ResourceEventHandlerRegistration
	informer, err := w.informers.GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err == nil {
		registration, err = informer.AddEventHandler(handler)
	}
	if err != nil {
		w.err = errors.Join(w.err, fmt.Errorf("watching %T: %w", kind, err))
		return
	}
	w.synced = append(w.synced, registration.HasSynced)
}
