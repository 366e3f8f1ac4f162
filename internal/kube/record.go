package kube

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead.dev/fairlead/internal/model"
)

// Fairlead's conditions on a Service.
const (
	// ConditionReady is true when the address is assigned and can be served.
	ConditionReady = "fairlead.dev/Ready"
	// ConditionManaged carries the [model.Record]. It is in the status so that it
	// changes together with the addresses, and the Service's author cannot forge it.
	ConditionManaged = "fairlead.dev/Managed"
)

// RecordCondition returns the condition that carries a record.
func RecordCondition(record model.Record) metav1.Condition {
	message := "provider=" + string(record.Provider)
	if record.Pool != "" {
		message += " pool=" + record.Pool
	}
	if record.Terms != "" {
		message += " sharing=" + record.Terms
	}
	if record.Unmanaged {
		message += " addresses=unmanaged"
	}
	return metav1.Condition{Type: ConditionManaged, Status: metav1.ConditionTrue, Reason: "Managed", Message: message}
}

func recordOf(service *corev1.Service) model.Record {
	var record model.Record
	condition := meta.FindStatusCondition(service.Status.Conditions, ConditionManaged)
	if condition == nil {
		return record
	}
	for field := range strings.FieldsSeq(condition.Message) {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "provider":
			record.Provider = model.Provider(value)
		case "pool":
			record.Pool = value
		case "sharing":
			record.Terms = value
		case "addresses":
			record.Unmanaged = value == "unmanaged"
		}
	}
	return record
}
