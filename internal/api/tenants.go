package api

// OfTenant returns a caller with a tenant's rights and no more, for a call that
// shows something other than a key. A tenant with no key left has none.
func (k *Keyring) OfTenant(name string) (Caller, bool) {
	if callers := k.callers.Load(); callers != nil {
		for _, caller := range *callers {
			if caller.Name == name {
				caller.Operator = false
				return caller, true
			}
		}
	}
	return Caller{}, false
}
