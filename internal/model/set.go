package model

// Set is an unordered set. A nil Set is empty, and can be read but not added to.
type Set[T comparable] map[T]struct{}

// SetOf returns a set of the given items.
func SetOf[T comparable](items ...T) Set[T] {
	set := make(Set[T], len(items))
	set.Add(items...)
	return set
}

// Add puts items into the set.
func (s Set[T]) Add(items ...T) {
	for _, item := range items {
		s[item] = struct{}{}
	}
}

// Has reports whether item is in the set.
func (s Set[T]) Has(item T) bool {
	_, ok := s[item]
	return ok
}
