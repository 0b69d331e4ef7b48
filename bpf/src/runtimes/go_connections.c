/* From a net.Conn to its socket. connections.py checks each offset that is fixed here. */

#define NETFD_SYSFD 16

/* Of the value in the interface at that address. A type and an itab keep it in the same place. */
static u32 go_type_hash(u64 interface)
{
	return user_word(user_word(interface) + 16);
}

/* The net.netFD under the interface at `conn`, given the hashes of two types; or 0 for any other. */
static u64 go_socket(u64 conn, u32 tls, u32 tcp)
{
	if (tls && go_type_hash(conn) == tls)
		conn = user_word(conn + 8);
	return tcp && go_type_hash(conn) == tcp ? user_word(user_word(conn + 8)) : 0;
}
