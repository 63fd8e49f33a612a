#define WIDEST 8
#define PHASES 1
#define SIGNALS_SLOT 17
#include "isotach_kernel.h"

static long work(Worker worker) {
  double *top_1 = (double *)ADDRESS(worker, 0L);
  long top_stride1_2 = WHOLE(worker, 2L);
  long top_stride2_3 = WHOLE(worker, 3L);
  long *level_4 = (long *)ADDRESS(worker, 4L);
  long level_stride1_5 = WHOLE(worker, 6L);
  double *height_6 = (double *)ADDRESS(worker, 7L);
  long height_stride1_7 = WHOLE(worker, 9L);
  long height_stride2_8 = WHOLE(worker, 10L);
  long domain_0_9 = WHOLE(worker, 11L);
  long domain_1_10 = WHOLE(worker, 12L);
  long origin_height_0_11 = WHOLE(worker, 13L);
  long origin_height_1_12 = WHOLE(worker, 14L);
  long origin_height_2_13 = WHOLE(worker, 15L);
  long height_size2_14 = WHOLE(worker, 16L);
  long t15 = THREAD(worker);
  long t16 = THREADS(worker);
  long t17 = 1L % t16;
  _Bool t18 = t17 == 0L;
  long t19 = t16 * 8L;
  _Bool t20 = 1L >= t19;
  _Bool t21 = t18 | t20;
  long t22 = domain_1_10 > 1L ? domain_1_10 : 1L;
  long t23 = t22 % t16;
  _Bool t24 = t23 == 0L;
  _Bool t25 = t22 >= t19;
  _Bool t26 = t24 | t25;
  long t27 = t16 / t16;
  long t28 = t27 * t16;
  long t29 = t28 < t22 ? t28 : t22;
  long t30 = t26 ? t29 : t22;
  long t31 = t21 ? 1L : t30;
  long t32 = t31 % t16;
  _Bool t33 = t32 == 0L;
  _Bool t34 = t31 >= t19;
  _Bool t35 = t33 | t34;
  long t36 = domain_0_9 >> 6L;
  long t37 = t36 > 1L ? t36 : 1L;
  long t38 = t28 < t37 ? t28 : t37;
  long t39 = t35 ? 1L : t38;
  long t40 = domain_0_9 > 0L ? domain_0_9 : 0L;
  long t41 = t40 + t39;
  long t42 = t41 + (-1L);
  long t43 = t42 / t39;
  long t44 = t43 + 15L;
  long t45 = t44 >> 4L;
  long t46 = t45 * 16L;
  long t47 = domain_1_10 > 0L ? domain_1_10 : 0L;
  double t48 = (double)t40;
  double t49 = 16.0 * t48;
  double t50 = (double)t47;
  double t51 = t49 * t50;
  double t52 = 0.0 + t51;
  double t53 = 8.0 * t48;
  double t54 = t53 * t50;
  double t55 = t52 + t54;
  _Bool t56 = t55 >= 1000000.0;
  long t57 = t31 * t39;
  long t58 = t57 * t15;
  long t59 = t58 / t16;
  long t60 = t15 + 1L;
  long t61 = t57 * t60;
  long t62 = t61 / t16;
  long t63 = origin_height_1_12 * level_stride1_5;
  long *level_64 = level_4 + origin_height_0_11;
  long *level_65 = level_64 + t63;
  long t66 = origin_height_1_12 * top_stride1_2;
  long t67 = origin_height_2_13 * top_stride2_3;
  double *top_68 = top_1 + origin_height_0_11;
  double *top_69 = top_68 + t66;
  double *top_70 = top_69 + t67;
  long t71 = origin_height_1_12 * height_stride1_7;
  double *height_72 = height_6 + origin_height_0_11;
  double *height_73 = height_72 + t71;
  long t74 = height_size2_14 > 0L ? height_size2_14 : 0L;
  unsigned long t75 = (unsigned long)t74;
  for (long i76 = t59; i76 < t62; i76 += 1L) {
    long t77 = i76 % t39;
    long t78 = t77 * t46;
    long t79 = t77 + 1L;
    long t80 = t79 * t46;
    long t81 = t80 < domain_0_9 ? t80 : domain_0_9;
    long t82 = i76 / t39;
    long t83 = t82 % t31;
    long t84 = domain_1_10 * t83;
    long t85 = t84 / t31;
    long t86 = t83 + 1L;
    long t87 = domain_1_10 * t86;
    long t88 = t87 / t31;
    _Bool t89 = t85 < t88;
    _Bool t90 = t78 < t81;
    _Bool t91 = t89 & t90;
    if (t91) {
      long t92 = t81 - t78;
      long *level_93 = level_65 + t78;
      for (long i94 = 0L; i94 < 1L; i94 += 1L) {
        long t95 = i94 * top_stride2_3;
        double *top_96 = top_70 + t95;
        long t97 = i94 + origin_height_2_13;
        for (long i98 = t85; i98 < t88; i98 += 1L) {
          if (t90) {
            long t99 = i98 * level_stride1_5;
            long *level_100 = level_93 + t99;
            long t101 = UNALIGNED_HEAD(level_100, t92);
            long t102 = i98 + 1L;
            long t103 = t102 * level_stride1_5;
            long *level_104 = level_65 + t103;
            long t105 = t102 * top_stride1_2;
            double *top_106 = top_96 + t105;
            long t107 = i98 * top_stride1_2;
            double *top_108 = top_96 + t107;
            vdouble t109 = BROADCAST(vdouble, 0.0);
            long *level_110 = level_65 + t99;
            long t111 = i98 * height_stride1_7;
            double *height_112 = height_73 + t111;
            vlong t113 = BROADCAST(vlong, i94);
            vlong t114 = BROADCAST(vlong, origin_height_2_13);
            vulong t115 = BROADCAST(vulong, t75);
            vlong t116 = BROADCAST(vlong, height_stride2_8);
            vlong t117 = BROADCAST(vlong, 1L);
            EACH_VECTOR_TWICE(i118, t78, t81, t101, ((_Bool)0), {
              long t119 = POINTS(i118);
              vmask t120 = FIRST_LANES(t119);
              _Bool t121 = IS_WHOLE(i118);
              vlong t122 = COUNT_FROM(i118);
              if (t56) {
                PREFETCH(level_104, i118);
                PREFETCH(top_106, i118);
              }
              vdouble t123 = LOAD(vdouble, top_108 + i118, t120, t121);
              vmask t124 = COMPARE(vdouble, GT, t123, t109);
              vmask t125 = t120 & t124;
              _Bool t126 = ANY(t125);
              if (t126) {
                long t127 = 1024L;
                vmask t128 = t125;
                for (;;) {
                  vmask t129 = t128;
                  _Bool t130 = ALL(t129);
                  vlong t131 = LOAD(vlong, level_110 + i118, t129, t130);
                  long t132 = FIRST_OF(t131, t129);
                  vlong t133 = BROADCAST(vlong, t132);
                  vmask t134 = COMPARE(vlong, NE, t131, t133);
                  vmask t135 = t129 & t134;
                  _Bool t136 = ANY(t135);
                  vdouble t137 = BROADCAST(vdouble, 0.0);
                  vdouble t138 = t137;
                  if (t136) {
                    vlong t139 = t131 + t113;
                    vlong t140 = t139 + t114;
                    vulong t141 = CONVERT(vulong, t140);
                    vmask t142 = COMPARE(vulong, GE, t141, t115);
                    vmask t143 = t129 & t142;
                    _Bool t144 = ANY(t143);
                    if (SELDOM(t144)) {
                      return 1L;
                    }
                    vlong t145 = t140 * t116;
                    vlong t146 = t122 + t145;
                    long t147[LANES];
                    SPILL(vlong, t147, t146, t129, t130);
                    vdouble t148 = GATHER(vdouble, height_112, t147);
                    t138 = t148;
                  } else {
                    long t149 = t97 + t132;
                    unsigned long t150 = (unsigned long)t149;
                    _Bool t151 = t150 >= t75;
                    if (SELDOM(t151)) {
                      return 1L;
                    }
                    long t152 = t149;
                    long t153 = t152 * height_stride2_8;
                    long t154 = i118 + t153;
                    vdouble t155 = LOAD(vdouble, height_112 + t154, t129, t130);
                    t138 = t155;
                  }
                  vmask t156 = COMPARE(vdouble, LT, t138, t123);
                  vmask t157 = t129 & t156;
                  _Bool t158 = ANY(t157);
                  _Bool t159 = !t158;
                  if (t159) {
                    break;
                  }
                  long t160 = t127;
                  long t161 = t160 - 1L;
                  t127 = t161;
                  _Bool t162 = t161 == 0L;
                  if (SELDOM(t162)) {
                    t127 = 1024L;
                    _Bool t163 = is_interrupted(worker);
                    if (t163) {
                      return (-2L);
                    }
                  }
                  vlong t164 = t131 + t117;
                  _Bool t165 = ALL(t157);
                  STORE(vlong, level_110 + i118, t164, t157, t165);
                  t128 = t157;
                }
              }
            })
          }
        }
      }
    }
  }
  return 0L;
}

static double estimate(Worker worker) {
  long domain_0_166 = WHOLE(worker, 11L);
  long domain_1_167 = WHOLE(worker, 12L);
  long t168 = domain_0_166 > 16L ? domain_0_166 : 16L;
  double t169 = (double)t168;
  double t170 = 13.0 * t169;
  long t171 = domain_1_167 > 0L ? domain_1_167 : 0L;
  double t172 = (double)t171;
  double t173 = t170 * t172;
  double t174 = 0.0 + t173;
  return t174;
}
