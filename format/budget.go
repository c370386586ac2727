package format

import "sort"

// claim is one section's call on the budget, in characters.
type claim struct {
	need   int
	urgent bool
	least  int // granted whatever the others need
}

// divide shares out room. Urgent claims are met first, from up to three
// quarters of it; one that is too large even for that is sure of a third.
// The rest is shared evenly, so a small claim is never cut for a larger one.
func divide(room int, claims []claim) []int {
	urgent := make([]claim, len(claims))
	for i, c := range claims {
		if c.urgent {
			urgent[i] = c
		}
	}
	others := totalNeed(claims) - totalNeed(urgent)
	assured := make([]claim, len(claims))
	for i, share := range level(room-min(others, room/4), urgent) {
		if share < claims[i].need {
			share = min(share, room/3)
		}
		assured[i] = claim{need: claims[i].need, least: share}
	}
	return level(room, assured)
}

// level finds the highest cap on every claim that keeps their sum within room,
// and returns what each gets under it.
func level(room int, claims []claim) []int {
	shares := make([]int, len(claims))
	apply := func(limit int) (sum int) {
		for i, c := range claims {
			shares[i] = min(c.need, max(limit, c.least))
			sum += shares[i]
		}
		return sum
	}
	apply(sort.Search(room, func(limit int) bool { return apply(limit+1) > room }))
	return shares
}

func totalNeed(claims []claim) int {
	total := 0
	for _, c := range claims {
		total += c.need
	}
	return total
}
