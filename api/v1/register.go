// Package v1 holds the kinds of the fairlead.dev API group. All of them are
// cluster-scoped.
//
// +kubebuilder:object:generate=true
// +groupName=fairlead.dev
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of these kinds.
var GroupVersion = schema.GroupVersion{Group: "fairlead.dev", Version: "v1"}

// AddToScheme makes the kinds known to a scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&AddressPool{}, &AddressPoolList{},
		&BGPPeer{}, &BGPPeerList{},
		&NodeReport{}, &NodeReportList{},
		&PoolRecord{}, &PoolRecordList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
