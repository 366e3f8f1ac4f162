package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "fairlead.dev/fairlead/api/v1"
)

// addReportCollector has the reports of nodes that are gone deleted.
func addReportCollector(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).
		For(&v1.NodeReport{}).
		Watches(&corev1.Node{}, &handler.EnqueueRequestForObject{}).
		WithEventFilter(predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, client.IgnoreNotFound(collectReport(ctx, mgr, request.NamespacedName))
		}))
}

func collectReport(ctx context.Context, mgr manager.Manager, name client.ObjectKey) error {
	var report v1.NodeReport
	if err := mgr.GetClient().Get(ctx, name, &report); err != nil {
		return err
	}
	// The cache may not have heard of a new node yet.
	for _, reader := range []client.Reader{mgr.GetClient(), mgr.GetAPIReader()} {
		if err := reader.Get(ctx, name, &corev1.Node{}); !apierrors.IsNotFound(err) {
			return err
		}
	}
	return mgr.GetClient().Delete(ctx, &report, client.Preconditions{UID: &report.UID})
}
