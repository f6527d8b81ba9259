package cause

import (
	"synpath/diagnose/finding"
)

// All lists the causes. The order decides only the order of findings with the same severity.
var All = []Cause{
	// Faults on the way, which can show further on.
	{Check: bridgeSNAT, Explains: codes{TheEnd, finding.AsymmetricRoute}},
	{Check: missingSNAT, Explains: codes{TheEnd, finding.AsymmetricRoute}},
	{Check: bridgeNotMasqueraded, Explains: codes{TheEnd}, Replaces: codes{finding.AsymmetricRoute}},
	{Check: sentToContestedAddress, Explains: codes{TheEnd}, Survey: contestedAddresses},
	{Check: emptyService, Replaces: codes{TheEnd}, Audit: emptyServices},
	{Check: proxyBehind, Replaces: codes{TheEnd, finding.NoRoute}, Audit: nodesBehind},
	{Check: calicoBehind, Replaces: codes{TheEnd, finding.NoRoute, finding.AsymmetricRoute}},
	{Check: balancerBypassed, Explains: codes{TheEnd},
		Replaces: codes{finding.ConnectionReset, finding.ServerSilent, finding.SourceIPHidden}},
	{Check: sentToDuplicateAddress, Explains: codes{TheEnd}, Survey: duplicateAddresses},
	{Check: staleConntrack, Explains: codes{TheEnd, finding.MissingSNAT}, Audit: staleEntries},
	{Check: staleNATRule, Explains: codes{TheEnd}},
	{Check: wrongRoute, Replaces: codes{TheEnd, finding.AsymmetricRoute, finding.MissingSNAT, finding.NoRoute}},
	{Check: addressMissing, Replaces: codes{TheEnd}},
	{Check: sentBackByBalancer, Replaces: codes{TheEnd}},
	{Check: replyInOtherZone, Replaces: codes{TheEnd}},
	{Check: snatMissesIPsec, Explains: codes{TheEnd}},
	{Check: usesDuplicateMAC, Replaces: codes{TheEnd}, Survey: duplicateMACs},
	{Check: usesDuplicatePodCIDR, Explains: codes{TheEnd}, Survey: duplicatePodCIDRs},
	{Check: untranslatedService, Replaces: codes{TheEnd}},
	{Check: linkDown, Replaces: codes{TheEnd, finding.AsymmetricRoute}},
	{Check: podRouteMissing, Replaces: codes{TheEnd, finding.AsymmetricRoute}},
	{Check: tunnelMissesNode, Replaces: codes{TheEnd}, Audit: wrongTunnelEnds},
	{Check: largeDatagramLost},
	{Check: replyGoesAstray, Explains: codes{finding.ARPUnanswered}},

	// Rules.
	{Check: firewallRule, Replaces: codes{finding.PacketLoss}},
	{Check: networksApart, Replaces: codes{finding.FirewallDrop, finding.FirewallReject, finding.NoRoute}},
	{Check: networkPolicy, Replaces: codes{finding.FirewallDrop, finding.FirewallReject}, Audit: mistakenPolicies},
	{Check: ndpFiltered, Replaces: codes{finding.FirewallDrop, finding.FirewallReject}},
	{Check: noEndpoints, Replaces: codes{finding.FirewallDrop, finding.FirewallReject}},
	{Check: droppedAsUnknown, Replaces: codes{finding.FirewallDrop, finding.FirewallReject}},
	{Check: rpFilter, Replaces: codes{finding.FirewallDrop, finding.FirewallReject, finding.TunnelBlocked,
		finding.AsymmetricRoute}},
	{Check: mtuBlackhole, Replaces: codes{finding.FirewallDrop, finding.FirewallReject}, Audit: mismatchedMTUs},
	{Check: conntrackFull, Survey: conntrackOverflows, Audit: conntrackNearLimit},
	{Check: snatPortCollision},

	// Routes.
	{Check: forwardingOff, Audit: nodesThatDoNotForward},
	{Check: sentToWrongHost, Replaces: codes{finding.ForwardingOff, finding.FirewallDrop, finding.FirewallReject}},
	{Check: noRoute},
	{Check: routingLoop},
	{Check: lowTTL},
	{Check: replyNotTranslated, Audit: bridgesThatSkipNAT},

	// Links and tunnels.
	{Check: arpUnanswered},
	{Check: macvlanParent},
	{Check: staleMAC},
	{Check: bridgePortClosed},
	{Check: hairpinOff},
	{Check: tunnelBlocked},
	{Check: tunnelChecksum},
	{Check: wireGuardBlocked},
	{Check: ipsecPolicy},
	{Check: tcDrop},

	// Sockets.
	{Check: containerNameUnknown, Replaces: codes{TheEnd, finding.DNSError}},
	{Check: serviceName, Replaces: codes{finding.DNSError}},
	{Check: portClosed},
	{Check: closedInContainer, Replaces: codes{finding.PortClosed}},
	{Check: publishedElsewhere, Replaces: codes{finding.PortClosed}, Explains: codes{TheEnd}},
	{Check: acceptQueueFull, Replaces: codes{finding.PacketLoss}},
	{Check: portsExhausted},
	{Check: pingIgnored},
	{Check: ipv6Off},

	// After the reply.
	{Check: conntrackExpired, Replaces: codes{TheEnd, finding.ConnectionReset}},
	{Check: conntrackInvalid, Replaces: codes{finding.ConnectionReset}},
	{Check: connectionReset},
	{Check: laterReset},
	{Check: largeSegmentsMissing},
	{Check: serverSilent},
	{Check: dnsError, Replaces: codes{TheEnd}},

	// Places, where no cause is known.
	{Check: lostInHost},
	{Check: lostBetweenHosts},
	{Check: lostInVPN},
	{Check: unexplained},

	// Remarks, and faults that traffic survives.
	{Check: packetLoss},
	{Check: unexpectedSNAT, Replaces: codes{finding.SourceIPHidden}},
	{Check: policyNotEnforced, Audit: nodesWithoutEnforcer},
	{Check: sourceHidden},
	{Check: proxyHandoff},
	{Check: rangeCoversServer, Survey: overlappingRanges},
	{Survey: nodesWithoutPodCIDR},
	{Survey: clocksApart},
	{Audit: overlappingNetworks},
	{Audit: missingGateways},
}
