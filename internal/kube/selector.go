package kube

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead.dev/fairlead/internal/model"
)

// Selectors converts a list of label selectors. An error names the field.
func Selectors(field string, specs []metav1.LabelSelector) (model.Selectors, error) {
	var selectors model.Selectors
	for i, spec := range specs {
		if _, err := metav1.LabelSelectorAsSelector(&spec); err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", field, i, err)
		}
		selector := model.Selector{}
		for _, key := range slices.Sorted(maps.Keys(spec.MatchLabels)) {
			selector = append(selector, model.Requirement{Key: key, Operator: model.In, Values: []string{spec.MatchLabels[key]}})
		}
		for _, e := range spec.MatchExpressions {
			selector = append(selector, model.Requirement{Key: e.Key, Operator: model.Operator(e.Operator), Values: e.Values})
		}
		selectors = append(selectors, selector)
	}
	return selectors, nil
}
